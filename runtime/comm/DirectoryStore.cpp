//===- DirectoryStore.cpp - Where processes meet --------------------------===//
//
// Any file in the folder may be left from a run that crashed, so a rank
// believes only what answers a token that it has just made up:
//
//   rank r   writes its token to hello-r
//   rank 0   answers each token that it sees there, in welcome-r, with that
//            token and the name of a new folder
//   rank r   waits for its own token, then takes a seat in that folder and
//            sets joined-r
//
// A rank gives up its seat when it is done or has failed, and the last removes
// the run's folder. One that a killed rank's seat keeps goes with the next run.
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

constexpr std::string_view runPrefix = "run-", seats = "fp8rt-seats";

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

void removeEarlierRuns(const fs::path &folder) {
  std::error_code ignored;
  for (const fs::path &entry : fs::directory_iterator(folder, ignored))
    if (entry.filename().native().starts_with(runPrefix) &&
        fs::exists(entry / seats, ignored))
      fs::remove_all(entry, ignored);
}

} // namespace

DirectoryStore::DirectoryStore(fs::path path, unsigned rank, unsigned size,
                               Timeout timeout)
    : folder(std::move(path)), rank(rank), size(size), timeout(timeout) {
  makeFolder(folder);
  try {
    rank == 0 ? welcomeAll() : join();
  } catch (...) {
    leave();
    throw;
  }
}

void DirectoryStore::welcomeAll() {
  removeEarlierRuns(folder);
  std::string run = fmt::format("{}{}", runPrefix, uniqueToken());
  runFolder = folder / run;
  makeFolder(runFolder / seats);
  write(seatOf(0), "");

  // The ranks that have yet to join, each with the token that we last answered.
  std::map<unsigned, std::string> absent;
  for (unsigned other = 1; other < size; ++other)
    absent[other] = "";
  bool allCame = pollUntil(timeout, [&] {
    for (auto &[other, answered] : absent) {
      std::optional<std::string> token =
          readIfPresent(folder / numbered("hello", other));
      if (token && *token != answered) {
        answered = *token;
        write(folder / numbered("welcome", other), answered + run);
      }
    }
    std::erase_if(absent,
                  [&](const auto &entry) { return hasJoined(entry.first); });
    return absent.empty();
  });
  if (!allCame)
    throw Error("timed out after {:g} s waiting for rank {} to join in '{}'",
                seconds(timeout),
                fmt::join(std::views::keys(absent), ", rank "),
                folder.string());
}

void DirectoryStore::join() {
  std::string token = uniqueToken(), answer;
  write(folder / numbered("hello", rank), token);
  if (!pollUntil(timeout, [&] {
        answer = readIfPresent(folder / numbered("welcome", rank)).value_or("");
        return answer.starts_with(token);
      }))
    throw Error("timed out after {:g} s waiting for rank 0 to join in '{}'",
                seconds(timeout), folder.string());
  runFolder = folder / answer.substr(token.size());
  write(seatOf(rank), "");
  set(numbered("joined", rank), "");
}

bool DirectoryStore::hasJoined(unsigned member) const {
  return readIfPresent(pathOf(numbered("joined", member))).has_value();
}

void DirectoryStore::leave() noexcept try {
  std::error_code ignored;
  for (const char *name : {"hello", "welcome"})
    fs::remove(folder / numbered(name, rank), ignored);
  // Only an empty folder can be removed, and only once.
  if (!runFolder.empty() && fs::remove(seatOf(rank), ignored) &&
      fs::remove(runFolder / seats, ignored))
    fs::remove_all(runFolder, ignored);
} catch (const std::bad_alloc &) {
  // The next run removes what is left.
  return;
}

fs::path DirectoryStore::seatOf(unsigned member) const {
  return runFolder / seats / std::to_string(member);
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
  if (pollUntil(timeout,
                [&] { return (value = readIfPresent(path)).has_value(); }))
    return *value;
  // Rank 0 sets nothing until all have joined, and is then not to blame.
  std::string cause;
  for (unsigned other = 1; other < size && cause.empty(); ++other)
    if (!hasJoined(other))
      cause = fmt::format(", where rank {} has not come", other);
  throw Error("timed out after {:g} s waiting for '{}' in '{}'{}",
              seconds(timeout), key, folder.string(), cause);
}

} // namespace fp8::rt
