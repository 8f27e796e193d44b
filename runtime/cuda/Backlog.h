//===- Backlog.h - Queued work that depends on peers ------------*- C++ -*-===//

#ifndef FP8RT_CUDA_BACKLOG_H
#define FP8RT_CUDA_BACKLOG_H

#include "cuda/Polling.h"
#include "cuda/Streams.h"

#include <array>

namespace fp8::rt::cuda {

/// Follows a GPU's progress, with an event behind each collective or call, so
/// that a deadline applies to each in turn rather than to the whole queue.
class Backlog {
public:
  static constexpr size_t capacity = 32;

  Backlog(const Gpu &gpu, const Streams &streams);

  bool empty() const { return finished == marked; }
  bool full() const { return marked - finished == capacity; }

  /// Notes the work now on `stream`. The backlog must not be full.
  void mark(fb::Stream stream);

  /// Forgets finished work, and returns how long the oldest of the rest has
  /// been the oldest.
  Clock::duration update();

  void clear() { finished = marked; }

private:
  const Gpu &gpu;
  const Streams &streams;
  /// A ring, indexed by the two counts below.
  std::array<Owned<CUevent>, capacity> events;
  uint64_t marked = 0, finished = 0;
  Clock::time_point lastProgress;
};

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_BACKLOG_H
