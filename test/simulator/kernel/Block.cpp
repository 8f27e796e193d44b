//===- Block.cpp - A block's threads, as fibers ---------------------------===//

#include "kernel/Block.h"

#include "support/Refusal.h"

#include <algorithm>
#include <deque>
#include <optional>

namespace fp8::sim {

static thread_local Block *active;

Block &Block::current() { return *active; }

Block::Block(const Launch &launch, std::span<const uint64_t> arguments,
             std::span<Region> regions)
    : launch(launch), arguments(arguments), regions(regions),
      ordering(launch.threads), threads(launch.threads) {
  thread_local std::deque<Fiber> pool;
  for (unsigned thread = 0; thread < launch.threads; ++thread)
    fibers.push_back(thread < pool.size() ? &pool[thread]
                                          : &pool.emplace_back());
}

void Block::threadMain() {
  Block &block = current();
  block.launch.kernel->run(block.arguments.data());
  block.wait(State::Exited);
  __builtin_unreachable();
}

void Block::wait(State state) {
  threads[running].state = state;
  fibers[running]->suspend();
}

/// An exception cannot unwind a kernel, so a fault abandons the fiber.
template <typename Body>
auto Block::onFiber(Body body) {
  Block &block = current();
  try {
    return body(block);
  } catch (...) {
    block.fault = std::current_exception();
  }
  block.wait(State::Exited);
  __builtin_unreachable();
}

Hooks Block::hooks() {
  auto access = [](uint64_t pointer, uint64_t bytes, uint32_t alignment,
                   uint32_t flags) {
    return onFiber([&](Block &block) {
      return block.access(pointer, bytes, alignment, flags);
    });
  };
  auto call = [](const Import *import, uint64_t a, uint64_t b, uint64_t c,
                 uint64_t d) {
    const void *site = __builtin_return_address(0);
    return onFiber([&](Block &block) {
      block.threads[block.running].site = site;
      return (*static_cast<const Intrinsic *>(import->intrinsic))({a, b, c, d});
    });
  };
  return {access, call};
}

void *Block::access(uint64_t pointer, uint64_t bytes, uint32_t alignment,
                    uint32_t flags) {
  uint64_t region = (pointer >> regionShift) - 1;
  if (region >= regions.size()) {
    require(fibers[running]->holds(pointer), CUDA_ERROR_ILLEGAL_ADDRESS,
            "out of bounds: the address {:#x} derives from no argument",
            pointer);
    return reinterpret_cast<void *>(pointer);
  }
  // The atomic that finds the others' writes may itself touch what they wrote.
  if (flags & Atomic && !regions[region].shared)
    ordering.atomic(running);
  return regions[region].access(pointer - regionOrigin(region), bytes,
                                alignment, flags, running, ordering);
}

void Block::barrier() { wait(State::AtBarrier); }

void Block::warpBarrier(uint32_t mask) {
  require(mask == UINT32_MAX, CUDA_ERROR_LAUNCH_FAILED,
          "a barrier for part of a warp is not simulated");
  threads[running].ordersMemory = true;
  meetWarp(mask, 0);
}

const Block::WarpValues &Block::meetWarp(uint32_t mask, uint32_t value) {
  require(mask >> lane() & 1, CUDA_ERROR_LAUNCH_FAILED,
          "the mask {:#010x} leaves out its own lane", mask);
  threads[running].mask = mask;
  threads[running].value = value;
  wait(State::AtWarp);
  return warpValues;
}

/// Releases one group of lanes that have all met, if any lane is waiting.
bool Block::releaseLanes(unsigned first, unsigned last) {
  std::span warp(&threads[first], last - first);
  std::optional<unsigned> absent;
  for (const Thread &leader : warp) {
    if (leader.state != State::AtWarp)
      continue;
    running = &leader - threads.data();
    uint32_t present = 0;
    for (unsigned lane = 0; lane < warp.size(); ++lane)
      if (warp[lane].state == State::AtWarp && warp[lane].site == leader.site &&
          warp[lane].mask == leader.mask)
        present |= 1u << lane;
    if (present != leader.mask) {
      absent = first + std::countr_zero(leader.mask & ~present);
      continue;
    }
    if (leader.ordersMemory)
      ordering.warpBarrier(first / warpSize);
    // A lane outside the mask has no defined value.
    warpValues.fill(UINT32_MAX);
    for (unsigned lane = 0; lane < warp.size(); ++lane)
      if (present >> lane & 1) {
        warpValues[lane] = warp[lane].value;
        warp[lane] = {State::Ready};
      }
    return true;
  }
  if (absent)
    refuse(CUDA_ERROR_LAUNCH_FAILED,
           "divergent shuffle: thread {} is in the mask, but does not reach it",
           *absent);
  return false;
}

void Block::runWarp(unsigned first, unsigned last) {
  do {
    for (running = first; running < last; ++running) {
      if (threads[running].state == State::Ready)
        fibers[running]->resume();
      if (fault)
        std::rethrow_exception(fault);
    }
  } while (releaseLanes(first, last));
}

/// Returns whether threads were waiting, which must then be all, in one place.
bool Block::releaseBarrier() {
  auto waiting = std::ranges::find(threads, State::AtBarrier, &Thread::state);
  if (waiting == threads.end())
    return false;
  running = waiting - threads.begin();
  for (const Thread &thread : threads)
    if (thread.state != State::AtBarrier || thread.site != waiting->site)
      refuse(CUDA_ERROR_LAUNCH_FAILED, "divergent barrier: thread {} {}",
             &thread - threads.data(),
             thread.state == State::Exited ? "has exited" : "is at another");
  ordering.barrier();
  std::ranges::fill(threads, Thread{State::Ready});
  return true;
}

void Block::run(unsigned blockIndex) {
  active = this;
  index = blockIndex;
  ordering.beginBlock(index);
  std::ranges::fill(threads, Thread{State::Ready});
  for (Fiber *fiber : fibers)
    fiber->reset(threadMain);
  try {
    do
      for (unsigned first = 0; first < launch.threads; first += warpSize)
        runWarp(first, std::min(first + warpSize, launch.threads));
    while (releaseBarrier());
  } catch (const Refusal<CUresult> &refusal) {
    refuse(refusal.status, "block {}, thread {}: {}", index, running,
           refusal.what());
  }
}

} // namespace fp8::sim
