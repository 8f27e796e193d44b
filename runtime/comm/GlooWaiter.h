//===- GlooWaiter.h - Waits for Gloo that can end early ---------*- C++ -*-===//

#ifndef FP8RT_COMM_GLOOWAITER_H
#define FP8RT_COMM_GLOOWAITER_H

#include "support/Interrupt.h"
#include "support/Notifier.h"

#include <gloo/transport/unbound_buffer.h>

namespace fp8::rt {

/// Gloo closes all its links when a wait times out, after which we could tell
/// no peer why. So its waits never do: a thread wakes the waiter now and then,
/// to check for interrupts and the deadline.
class GlooWaiter {
public:
  using Buffer = gloo::transport::UnboundBuffer;

  using Wait = bool (Buffer::*)(Timeout);

  /// Asks `goesOn` at each wake-up, and returns false once that does.
  template <typename Predicate>
  bool await(Buffer &buffer, Wait wait, Predicate goesOn) {
    constexpr std::chrono::hours never(1);
    bool done = false;
    watch(&buffer);
    try {
      do {
        checkInterrupt();
        done = (buffer.*wait)(never);
      } while (!done && goesOn());
    } catch (...) {
      watch(nullptr);
      throw;
    }
    watch(nullptr);
    return done;
  }

private:
  void watch(Buffer *buffer) {
    std::lock_guard lock(mutex);
    awaited = buffer;
  }

  void tick(const std::stop_token &stop) {
    std::condition_variable_any timer;
    std::unique_lock lock(mutex);
    while (!timer.wait_for(lock, stop, Interruptible::period,
                           [&] { return stop.stop_requested(); }))
      if (awaited) {
        awaited->abortWaitRecv();
        awaited->abortWaitSend();
      }
  }

  std::mutex mutex;
  Buffer *awaited = nullptr;
  std::jthread ticker{[this](const std::stop_token &stop) { tick(stop); }};
};

} // namespace fp8::rt

#endif // FP8RT_COMM_GLOOWAITER_H
