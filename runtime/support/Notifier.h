//===- Notifier.h - Waiting for another thread ------------------*- C++ -*-===//

#ifndef FP8RT_SUPPORT_NOTIFIER_H
#define FP8RT_SUPPORT_NOTIFIER_H

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace fp8::rt {

using Clock = std::chrono::steady_clock;
using Timeout = std::chrono::milliseconds;

inline double seconds(Timeout timeout) {
  return std::chrono::duration<double>(timeout).count();
}

/// Lets threads wait for a condition on atomic variables. A waiter polls for a
/// moment before it sleeps, since waking costs more than a small step does.
class Notifier {
public:
  /// Call after each change that may satisfy a waiter.
  void notify() {
    std::lock_guard lock(mutex);
    changed.notify_all();
  }

  /// Returns false if the deadline came first.
  template <typename Condition>
  bool wait(Condition holds,
            Clock::time_point deadline = Clock::time_point::max()) {
    constexpr std::chrono::microseconds patience(200);
    for (auto start = Clock::now(); Clock::now() - start < patience;) {
      if (holds())
        return true;
      std::this_thread::yield();
    }
    std::unique_lock lock(mutex);
    return changed.wait_until(lock, deadline, holds);
  }

private:
  std::mutex mutex;
  std::condition_variable changed;
};

} // namespace fp8::rt

#endif // FP8RT_SUPPORT_NOTIFIER_H
