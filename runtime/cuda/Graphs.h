//===- Graphs.h - Calls replayed as CUDA graphs -----------------*- C++ -*-===//

#ifndef FP8RT_CUDA_GRAPHS_H
#define FP8RT_CUDA_GRAPHS_H

#include "cuda/Streams.h"

#include <list>

namespace fp8::rt::cuda {

/// Keeps a graph for each of the keys used most recently.
///
/// A key's first call is queued step by step. That is the warm-up in which NCCL
/// connects and cuBLASLt loads its kernels, and it is the call itself: a call
/// may update state, so it cannot be rehearsed. The second is captured and
/// launched, and later ones are only launched.
class Graphs {
public:
  static constexpr size_t capacity = 64;

  Graphs(const Gpu &gpu, Streams &streams) : gpu(gpu), streams(streams) {}

  void replay(uint64_t key, const std::function<void()> &enqueue);

  /// Destroys every graph, even one that is being captured. Those already
  /// launched run to their end.
  void clear() noexcept;

private:
  struct Entry {
    uint64_t key;
    /// Null until the key's second call.
    Owned<CUgraphExec> graph;
  };

  Owned<CUgraphExec> instantiate(const std::function<void()> &enqueue);

  const Gpu &gpu;
  Streams &streams;
  /// The most recently used comes first.
  std::list<Entry> entries;
};

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_GRAPHS_H
