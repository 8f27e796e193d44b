//===- Background.cpp - Saves that are still going on ---------------------===//

#include "checkpoint/Background.h"

#include "support/Interrupt.h"

#include <unistd.h>

#include <list>
#include <vector>

namespace fp8::rt::checkpoint {
namespace {

struct Entry {
  std::filesystem::path folder;
  /// A forked child inherits the entry, but not the thread.
  pid_t process;
  Saving saving;
};

struct Registry {
  std::mutex mutex;
  std::list<Entry> entries;
};

/// Never destroyed, since that would wait for threads that a child lacks.
Registry &registry() {
  static auto *instance = new Registry;
  return *instance;
}

bool endsWithin(const Saving &saving, std::chrono::milliseconds time) {
  return saving.wait_for(time) == std::future_status::ready;
}

} // namespace

Saving startSaving(const std::filesystem::path &folder,
                   std::function<void()> work) {
  // The future outlives the work, and must not keep its copy of the state.
  Saving saving =
      std::async(std::launch::async, [work = std::move(work)]() mutable {
        std::exchange(work, nullptr)();
      });
  std::lock_guard lock(registry().mutex);
  registry().entries.remove_if([](const Entry &entry) {
    return entry.process == getpid() && endsWithin(entry.saving, {});
  });
  registry().entries.push_back({folder, getpid(), saving});
  return saving;
}

void awaitSavings(const std::filesystem::path &folder) {
  std::vector<Saving> savings;
  {
    std::lock_guard lock(registry().mutex);
    for (const Entry &entry : registry().entries)
      if (entry.folder == folder && entry.process == getpid())
        savings.push_back(entry.saving);
  }
  for (const Saving &saving : savings)
    while (!endsWithin(saving, Interruptible::period))
      checkInterrupt();
}

} // namespace fp8::rt::checkpoint
