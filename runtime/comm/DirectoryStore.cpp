//===- DirectoryStore.cpp - Where processes meet --------------------------===//
//
// Any file in the folder may be left from a run that crashed, so a rank
// believes only what answers a token that it has just made up:
//
//   rank r   writes its token to hello-r
//   rank 0   answers each token that it sees there, in welcome-r, with that
//            token and the name of a new folder
//   rank r   waits for its own token, then sets joined-r in that folder
//
//===----------------------------------------------------------------------===//

#include "comm/DirectoryStore.h"

#include "support/Error.h"
#include "support/File.h"
#include "support/Interrupt.h"

#include <fmt/ranges.h>

#include <cctype>
#include <fstream>
#include <map>
#include <optional>
#include <ranges>
#include <sstream>

namespace fp8::rt {

namespace fs = std::filesystem;

namespace {

std::optional<std::string> readIfPresent(const fs::path &path) {
  std::ifstream file(path, std::ios::binary);
  if (!file)
    return std::nullopt;
  std::ostringstream contents;
  contents << file.rdbuf();
  return contents.str();
}

void write(const fs::path &path, std::string_view value) {
  writeAtomically(path, {{asBytes(value)}});
}

void makeFolder(const fs::path &path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error)
    throw Error("cannot make the rendezvous folder '{}': {}", path.string(),
                error.message());
}

/// Returns false if the time ran out first.
template <typename Condition>
bool pollUntil(Timeout timeout, Condition holds) {
  Clock::time_point deadline = Clock::now() + timeout;
  for (Timeout pause(1); !holds(); pause = std::min(2 * pause, Timeout(16))) {
    if (Clock::now() >= deadline)
      return false;
    checkInterrupt();
    std::this_thread::sleep_for(pause);
  }
  return true;
}

std::string numbered(std::string_view name, unsigned rank) {
  return fmt::format("{}-{}", name, rank);
}

} // namespace

DirectoryStore::DirectoryStore(fs::path path, unsigned rank, unsigned size,
                               Timeout timeout)
    : folder(std::move(path)), timeout(timeout) {
  makeFolder(folder);
  if (rank == 0)
    welcomeAll(size);
  else
    join(rank);
}

void DirectoryStore::welcomeAll(unsigned size) {
  std::string run = "run-" + uniqueToken();
  runFolder = folder / run;
  makeFolder(runFolder);

  // The ranks that have yet to join, each with the token that we last answered.
  std::map<unsigned, std::string> absent;
  for (unsigned rank = 1; rank < size; ++rank)
    absent[rank] = "";
  bool allCame = pollUntil(timeout, [&] {
    for (auto &[rank, answered] : absent) {
      std::optional<std::string> token =
          readIfPresent(folder / numbered("hello", rank));
      if (token && *token != answered) {
        answered = *token;
        write(folder / numbered("welcome", rank), answered + run);
      }
    }
    std::erase_if(absent, [&](const auto &entry) {
      return readIfPresent(pathOf(numbered("joined", entry.first))).has_value();
    });
    return absent.empty();
  });
  if (!allCame)
    throw Error("timed out after {:g} s waiting for rank {} to join in '{}'",
                seconds(timeout),
                fmt::join(std::views::keys(absent), ", rank "),
                folder.string());
}

void DirectoryStore::join(unsigned rank) {
  fs::path hello = folder / numbered("hello", rank),
           welcome = folder / numbered("welcome", rank);
  std::string token = uniqueToken(), answer;
  write(hello, token);
  bool welcomed = pollUntil(timeout, [&] {
    answer = readIfPresent(welcome).value_or("");
    return answer.starts_with(token);
  });
  std::error_code ignored;
  fs::remove(hello, ignored);
  fs::remove(welcome, ignored);
  if (!welcomed)
    throw Error("timed out after {:g} s waiting for rank 0 to join in '{}'",
                seconds(timeout), folder.string());
  runFolder = folder / answer.substr(token.size());
  set(numbered("joined", rank), "");
}

fs::path DirectoryStore::pathOf(std::string_view key) const {
  std::string name = "key-";
  for (unsigned char c : key)
    name += std::isalnum(c) || c == '-' ? std::string(1, char(c))
                                        : fmt::format("%{:02x}", c);
  return runFolder / name;
}

void DirectoryStore::set(std::string_view key, std::string_view value) {
  write(pathOf(key), value);
}

std::string DirectoryStore::get(std::string_view key) {
  fs::path path = pathOf(key);
  std::optional<std::string> value;
  if (!pollUntil(timeout,
                 [&] { return (value = readIfPresent(path)).has_value(); }))
    throw Error("timed out after {:g} s waiting for '{}' in '{}'",
                seconds(timeout), key, folder.string());
  return *value;
}

void DirectoryStore::discard() {
  std::error_code ignored;
  fs::remove_all(runFolder, ignored);
}

} // namespace fp8::rt
