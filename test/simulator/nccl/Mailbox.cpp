//===- Mailbox.cpp - Messages between ranks, as files ---------------------===//

#include "nccl/Mailbox.h"

#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <utility>

namespace fs = std::filesystem;

namespace fp8::sim {

Mailbox::Mailbox(std::string_view group, int rank)
    : prefix(fs::temp_directory_path() / group), rank(rank) {}

std::string Mailbox::next(int from, int to, Channel channel, bool outgoing) {
  std::lock_guard lock(mutex);
  return fmt::format("{}-{}-{}-{}-{}", prefix, from, to,
                     static_cast<int>(channel),
                     sequence[{from, to, channel, outgoing}]++);
}

std::string Mailbox::nextTo(int peer, Channel channel) {
  return next(rank, peer, channel, true);
}

std::string Mailbox::nextFrom(int peer, Channel channel) {
  return next(peer, rank, channel, false);
}

void Mailbox::post(const std::string &name, const Message &message) {
  std::lock_guard lock(mutex);
  if (closed)
    return;
  std::string draft = name + ".draft";
  std::ofstream file;
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file.open(draft, std::ios::binary);
  file << message.subject << '\n';
  file.write(reinterpret_cast<const char *>(message.body.data()),
             message.body.size());
  file.close();
  fs::rename(draft, name);
  outstanding.push_back(name);
}

bool Mailbox::wasTaken(const std::string &name) {
  if (fs::exists(name))
    return false;
  abandon(name);
  return true;
}

std::optional<Message> Mailbox::take(const std::string &name) {
  std::ifstream file(name, std::ios::binary | std::ios::ate);
  if (!file)
    return std::nullopt;
  size_t bytes = file.tellg();
  Message message;
  std::getline(file.seekg(0), message.subject);
  message.body.resize(bytes - message.subject.size() - 1);
  file.read(reinterpret_cast<char *>(message.body.data()), message.body.size());
  fs::remove(name);
  return message;
}

void Mailbox::abandon(const std::string &name) {
  std::lock_guard lock(mutex);
  std::erase(outstanding, name);
}

void Mailbox::close() {
  std::lock_guard lock(mutex);
  closed = true;
  for (const std::string &name : std::exchange(outstanding, {}))
    fs::remove(name);
}

} // namespace fp8::sim
