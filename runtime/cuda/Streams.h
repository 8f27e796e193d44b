//===- Streams.h - Where a rank's GPU work is queued ------------*- C++ -*-===//

#ifndef FP8RT_CUDA_STREAMS_H
#define FP8RT_CUDA_STREAMS_H

#include "cuda/Gpu.h"

#include <optional>

namespace fp8::rt::cuda {

/// Maps a program's two streams to CUDA's. Compute is the caller's stream, if
/// there is one. A capture swaps our own in for it, since the caller's may be
/// the legacy stream, which cannot be captured, or in use by other threads.
class Streams {
public:
  Streams(const Gpu &gpu, CUstream callers);

  CUstream operator[](fb::Stream stream) const;
  CUstream compute() const { return (*this)[fb::Stream::Compute]; }

  /// As Accelerator::borrowStream and returnStream.
  void borrow(CUstream stream);
  void giveBack();

  void record(CUevent event, fb::Stream stream) const;
  void await(CUevent event, fb::Stream stream) const;
  bool idle() const;

  /// Queues one call. Communication starts after the work already on Compute,
  /// and Compute goes on only once Communication has finished.
  void run(const std::function<void()> &enqueue);

  /// Records what run() would queue, and queues nothing.
  Owned<CUgraph> capture(const std::function<void()> &enqueue);
  bool capturing() const { return inCapture; }
  /// Ends any capture in progress, and destroys what it has recorded.
  void abandonCapture() noexcept;

  /// Queues a collective behind the previous one, even across streams. Two
  /// communicators deadlock if their kernels start in different orders on
  /// different ranks.
  void runCollective(fb::Stream stream,
                     const std::function<void(CUstream)> &enqueue);

private:
  void handOver(CUstream next);
  /// Makes Compute wait for Communication.
  CUresult join() noexcept;

  const Gpu &gpu;
  Owned<CUstream> ownCompute, communication;
  CUstream callers, borrowed = nullptr;
  Owned<CUevent> forked, joined, collectiveDone, handedOver;
  /// Where `collectiveDone` was recorded, unless a join has overtaken it.
  std::optional<fb::Stream> collectiveStream;
  bool inCapture = false;
};

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_STREAMS_H
