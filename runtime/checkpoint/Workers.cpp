//===- Workers.cpp - A few threads for a pass over data -------------------===//

#include "checkpoint/Workers.h"

#include "cpu/CpuDevice.h"
#include "support/Interrupt.h"

#include <atomic>
#include <future>

namespace fp8::rt::checkpoint {

void runTasks(std::span<const Task> tasks) {
  // A host's other ranks are reading too.
  constexpr size_t mostThreads = 4, leastBytes = 16 << 20;
  size_t total = 0;
  for (const Task &task : tasks)
    total += task.bytes;
  size_t threads = std::min(
      {mostThreads, total / leastBytes + 1, size_t(countUsableCpus())});

  std::atomic<bool> failed = false;
  auto work = [&](std::span<const Task> stretch) {
    try {
      for (size_t index = 0; index < stretch.size() && !failed; ++index) {
        checkInterrupt();
        stretch[index].run();
      }
    } catch (...) {
      failed = true;
      throw;
    }
  };
  std::vector<std::future<void>> others;
  while (others.size() + 1 < threads) {
    size_t count = 0;
    for (size_t bytes = 0; count < tasks.size() && bytes < total / threads;
         ++count)
      bytes += tasks[count].bytes;
    others.push_back(std::async(std::launch::async, work, tasks.first(count)));
    tasks = tasks.subspan(count);
  }
  work(tasks);
  for (std::future<void> &other : others)
    other.get();
}

} // namespace fp8::rt::checkpoint
