//===- MemoryStore.h - Where the threads of a process meet ------*- C++ -*-===//

#ifndef FP8RT_COMM_MEMORYSTORE_H
#define FP8RT_COMM_MEMORYSTORE_H

#include "comm/Store.h"
#include "support/Error.h"
#include "support/Notifier.h"

#include <map>

namespace fp8::rt {

class MemoryStore final : public Store {
public:
  explicit MemoryStore(Timeout timeout) : timeout(timeout) {}

  void set(std::string_view key, std::string_view value) override {
    std::lock_guard lock(mutex);
    values.emplace(key, value);
    changed.notify_all();
  }

  std::string get(std::string_view key) override {
    std::unique_lock lock(mutex);
    if (!changed.wait_for(lock, timeout, [&] { return values.contains(key); }))
      throw Error("timed out after {:g} s waiting for '{}'", seconds(timeout),
                  key);
    return values.find(key)->second;
  }

private:
  Timeout timeout;
  std::mutex mutex;
  std::condition_variable changed;
  std::map<std::string, std::string, std::less<>> values;
};

} // namespace fp8::rt

#endif // FP8RT_COMM_MEMORYSTORE_H
