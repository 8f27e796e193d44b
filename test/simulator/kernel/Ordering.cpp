//===- Ordering.cpp - Which accesses in a launch come before which --------===//

#include "kernel/Ordering.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

namespace fp8::sim {

Stamp Ordering::newStamp(unsigned thread) {
  origins.push_back({block, static_cast<uint16_t>(thread)});
  return threads[thread].current = origins.size() - 1;
}

void Ordering::beginBlock(unsigned index) {
  block = index;
  blockStart = lastBarrier = publishedUpTo = origins.size();
  std::ranges::fill(threads, Thread());
  unpublished.clear();
}

void Ordering::meet(unsigned first, unsigned last) {
  std::span group(&threads[first], last - first);
  Thread common{0, static_cast<Stamp>(origins.size()),
                std::ranges::any_of(group, &Thread::observed),
                std::ranges::any_of(group, &Thread::acquired)};
  std::ranges::fill(group, common);
}

void Ordering::barrier() {
  lastBarrier = origins.size();
  meet(0, threads.size());
}

void Ordering::warpBarrier(unsigned warp) {
  meet(warp * 32, std::min<size_t>(warp * 32 + 32, threads.size()));
}

void Ordering::fence(unsigned thread) {
  Thread &self = threads[thread];
  unpublished.push_back(
      {stamp(thread), lastBarrier, self.lastWarpBarrier, thread});
  self.current = 0;
  self.acquired = self.observed;
}

void Ordering::publish(const Fence &fence) {
  for (; publishedUpTo < fence.lastBarrier; ++publishedUpTo)
    origins[publishedUpTo].published = true;
  for (Stamp stamp = publishedUpTo; stamp <= fence.stamp; ++stamp) {
    Origin &origin = origins[stamp];
    origin.published |= origin.thread == fence.thread ||
                        (origin.thread / 32 == fence.thread / 32 &&
                         stamp < fence.lastWarpBarrier);
  }
}

void Ordering::atomic(unsigned thread) {
  threads[thread].observed = true;
  std::erase_if(unpublished, [&](const Fence &fence) {
    if (!precedes(fence.stamp, thread, false))
      return false;
    publish(fence);
    return true;
  });
}

std::string Ordering::describe(Stamp stamp) const {
  return fmt::format("block {}, thread {}", origins[stamp].block,
                     origins[stamp].thread);
}

} // namespace fp8::sim
