//===- Polling.h - Waiting without blocking in a library --------*- C++ -*-===//

#ifndef FP8RT_CUDA_POLLING_H
#define FP8RT_CUDA_POLLING_H

#include "support/Interrupt.h"

#include <algorithm>
#include <chrono>
#include <thread>

namespace fp8::rt::cuda {

using Clock = std::chrono::steady_clock;

/// Calls `done` until it returns true or throws. A short wait spins, for
/// latency; a long one sleeps for about a hundredth of the time so far.
template <typename Predicate>
void pollUntil(const Predicate &done) {
  using namespace std::chrono_literals;
  for (Clock::time_point start = Clock::now(); !done();) {
    checkInterrupt();
    Clock::duration waited = Clock::now() - start;
    if (waited < 5ms)
      std::this_thread::yield();
    else
      std::this_thread::sleep_for(std::min<Clock::duration>(waited / 100, 1ms));
  }
}

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_POLLING_H
