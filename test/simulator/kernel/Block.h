//===- Block.h - A block's threads, as fibers -------------------*- C++ -*-===//
//
// A thread runs until it must wait for others. Warps run one after another,
// each as far as it can.
//
//===----------------------------------------------------------------------===//

#ifndef FP8SIM_KERNEL_BLOCK_H
#define FP8SIM_KERNEL_BLOCK_H

#include "kernel/Fiber.h"
#include "kernel/Launch.h"
#include "kernel/Region.h"

#include <array>

namespace fp8::sim {

class Block {
public:
  static constexpr unsigned warpSize = 32;
  using WarpValues = std::array<uint32_t, warpSize>;

  Block(const Launch &launch, std::span<const uint64_t> arguments,
        std::span<Region> regions);

  /// Runs one block of the grid. A fault is refused, naming block and thread.
  void run(unsigned index);

  static Hooks hooks();

  // For the intrinsics, which run on a thread's fiber.
  static Block &current();
  unsigned blockIndex() const { return index; }
  unsigned threadIndex() const { return running; }
  unsigned lane() const { return running % warpSize; }
  void barrier();
  void warpBarrier(uint32_t mask);
  void fence() { ordering.fence(running); }

  /// Waits for the lanes in `mask`, and gives the value that each brought.
  const WarpValues &meetWarp(uint32_t mask, uint32_t value);

  const Launch &launch;

private:
  enum class State { Ready, AtWarp, AtBarrier, Exited };

  struct Thread {
    State state;
    /// The instruction that it last called the simulator from.
    const void *site;
    uint32_t mask, value;
    bool ordersMemory;
  };

  [[noreturn]] static void threadMain();
  template <typename Body>
  static auto onFiber(Body body);
  void *access(uint64_t pointer, uint64_t bytes, uint32_t alignment,
               uint32_t flags);
  void wait(State state);

  void runWarp(unsigned first, unsigned last);
  bool releaseLanes(unsigned first, unsigned last);
  bool releaseBarrier();

  std::span<const uint64_t> arguments;
  std::span<Region> regions;
  Ordering ordering;
  std::vector<Thread> threads;
  std::vector<Fiber *> fibers;
  WarpValues warpValues;
  unsigned index = 0, running = 0;
  std::exception_ptr fault;
};

} // namespace fp8::sim

#endif // FP8SIM_KERNEL_BLOCK_H
