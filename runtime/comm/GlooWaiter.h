//===- GlooWaiter.h - Waits for Gloo that can end early ---------*- C++ -*-===//

#ifndef FP8RT_COMM_GLOOWAITER_H
#define FP8RT_COMM_GLOOWAITER_H

#include "support/Interrupt.h"
#include "support/Notifier.h"

#include <gloo/transport/unbound_buffer.h>

namespace fp8::rt {

/// Gloo closes its links when a wait times out, so one cannot wait in slices.
/// Instead a thread wakes the waiter now and then, to check for interrupts.
class GlooWaiter {
public:
  using Buffer = gloo::transport::UnboundBuffer;

  /// Calls `wait` until it returns true. It must be a wait on `buffer`.
  template <typename Wait>
  void await(Buffer &buffer, Wait wait) {
    watch(&buffer);
    try {
      while (!wait())
        checkInterrupt();
    } catch (...) {
      watch(nullptr);
      throw;
    }
    watch(nullptr);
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
