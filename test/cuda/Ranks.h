//===- Ranks.h - Threads that act as a mesh's ranks -------------*- C++ -*-===//

#ifndef FP8_TEST_CUDA_RANKS_H
#define FP8_TEST_CUDA_RANKS_H

#include "Fixture.h"

#include "comm/MemoryStore.h"

#include <thread>

namespace fp8::rt::test {

/// Longer than ctest waits, so a test that needs this deadline fails.
constexpr std::chrono::hours never(1);

/// Runs `body(rank, device, store)` on a thread and a GPU for each rank. The
/// simulator must refuse nothing, as it would a call that hangs on a real GPU.
template <typename Body>
void runRanks(unsigned size, const Body &body, bool graphs = true) {
  Counter refusals("refusals");
  MemoryStore store(never);
  std::vector<std::jthread> threads;
  threads.reserve(size);
  for (unsigned rank = 0; rank < size; ++rank)
    threads.emplace_back([&, rank] {
      SCOPED_TRACE(fmt::format("rank {}", rank));
      EXPECT_NO_THROW(body(
          rank, *createDevice({.ordinal = rank, .graphs = graphs}), store));
    });
  threads.clear();
  EXPECT_EQ(refusals(), 0);
}

} // namespace fp8::rt::test

#endif // FP8_TEST_CUDA_RANKS_H
