//===- Ordering.h - The order of accesses within a launch ------*- C++ -*-===//
//
// Between two synchronizations, all of a thread's accesses bear one stamp.
// Within a block, an access precedes another if one thread made both, or a
// barrier lies between them. Across blocks, the first must be *published*:
// followed by a device fence, and that by an atomic. The second must then
// follow an atomic, and either be volatile or follow a fence as well.
//
// Blocks run one at a time, so this judges the pattern and not the luck of the
// order. It does not check that the two atomics have the same address.
//
//===----------------------------------------------------------------------===//

#ifndef FP8SIM_KERNEL_ORDERING_H
#define FP8SIM_KERNEL_ORDERING_H

#include <cstdint>
#include <string>
#include <vector>

namespace fp8::sim {

/// Stamps grow with time. 0 is none.
using Stamp = uint32_t;

class Ordering {
public:
  explicit Ordering(unsigned threads) : threads(threads) {}

  void beginBlock(unsigned index);
  void barrier();
  void warpBarrier(unsigned warp);
  void fence(unsigned thread);
  void atomic(unsigned thread);

  Stamp stamp(unsigned thread) {
    Stamp current = threads[thread].current;
    return current ? current : newStamp(thread);
  }

  bool inThisBlock(Stamp stamp) const { return stamp >= blockStart; }

  /// Whether `earlier` precedes what `thread` does now.
  bool precedes(Stamp earlier, unsigned thread, bool coherent) const {
    const Origin &origin = origins[earlier];
    const Thread &self = threads[thread];
    if (!inThisBlock(earlier))
      return earlier == 0 ||
             (origin.published && (coherent ? self.observed : self.acquired));
    return earlier < lastBarrier || origin.thread == thread ||
           (origin.thread / 32 == thread / 32 &&
            earlier < self.lastWarpBarrier);
  }

  std::string describe(Stamp stamp) const;

private:
  struct Origin {
    unsigned block;
    uint16_t thread;
    bool published = false;
  };

  struct Thread {
    Stamp current = 0;
    Stamp lastWarpBarrier = 0;
    /// An atomic precedes the thread; and so does a fence after that.
    bool observed = false, acquired = false;
  };

  /// What a fence by `thread` covered, under a stamp of its own.
  struct Fence {
    Stamp stamp, lastBarrier, lastWarpBarrier;
    unsigned thread;
  };

  Stamp newStamp(unsigned thread);
  void meet(unsigned first, unsigned last);
  void publish(const Fence &fence);

  std::vector<Origin> origins{1};
  std::vector<Thread> threads;
  std::vector<Fence> unpublished;
  unsigned block = 0;
  Stamp blockStart = 1, lastBarrier = 1, publishedUpTo = 1;
};

} // namespace fp8::sim

#endif // FP8SIM_KERNEL_ORDERING_H
