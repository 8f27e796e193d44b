//===- Workers.h - A few threads for a pass over data -----------*- C++ -*-===//

#ifndef FP8RT_CHECKPOINT_WORKERS_H
#define FP8RT_CHECKPOINT_WORKERS_H

#include <functional>
#include <span>

namespace fp8::rt::checkpoint {

struct Task {
  size_t bytes;
  std::function<void()> run;
};

/// Runs them all, on more threads than the caller's if they are worth it. Each
/// thread takes one stretch, so files are still read in order. Throws what a
/// task throws.
void runTasks(std::span<const Task> tasks);

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_WORKERS_H
