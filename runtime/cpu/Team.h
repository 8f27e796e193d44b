//===- Team.h - Threads, each with scratch memory ---------------*- C++ -*-===//

#ifndef FP8RT_CPU_TEAM_H
#define FP8RT_CPU_TEAM_H

#include "support/Checked.h"

#include <omp.h>

#include <cstdlib>
#include <memory>

namespace fp8::rt {

/// Shared by plans that never run at the same time.
class Team {
public:
  explicit Team(unsigned threads) : threads(threads) {
    if (threads == 0)
      throw Error("the CPU needs at least one thread");
  }

  /// Gives each thread at least `bytes` of scratch memory, starting on a page.
  void reserve(size_t bytes) {
    if (bytes <= scratchStride)
      return;
    size_t stride = roundUp(bytes, pageBytes);
    void *memory =
        std::aligned_alloc(pageBytes, checkedProduct({threads, stride}));
    if (!memory)
      throw Error("out of memory: {} threads need {} bytes each", threads,
                  bytes);
    scratch.reset(static_cast<std::byte *>(memory));
    scratchStride = stride;
  }

  /// All or one: OpenMP is slow to change the size of a team.
  unsigned threadsFor(size_t cycles) const {
    constexpr size_t forkCycles = 8192;
    return cycles < forkCycles ? 1 : threads;
  }

  /// Calls `body(task, scratch)` for each task, starting them in order.
  template <typename Body>
  void forEach(size_t tasks, unsigned threadCount, Body body) const {
    if (threadCount == 1 || tasks == 1) {
      for (size_t task = 0; task < tasks; ++task)
        body(task, scratch.get());
      return;
    }
#pragma omp parallel for num_threads(threadCount) schedule(monotonic : dynamic)
    for (size_t task = 0; task < tasks; ++task)
      body(task, scratch.get() + omp_get_thread_num() * scratchStride);
  }

private:
  static constexpr size_t pageBytes = 4096;

  unsigned threads;
  size_t scratchStride = 0;
  std::unique_ptr<std::byte, void (*)(void *)> scratch{nullptr, std::free};
};

} // namespace fp8::rt

#endif // FP8RT_CPU_TEAM_H
