//===- Clock.h - Which queued work comes before which -----------*- C++ -*-===//

#ifndef FP8SIM_GPU_CLOCK_H
#define FP8SIM_GPU_CLOCK_H

#include <algorithm>
#include <cstdint>
#include <vector>

namespace fp8::sim {

/// A sequence of tasks that run in order: a stream, or one branch of a graph.
using Lane = unsigned;

/// A vector clock: for each lane, how many of its tasks lie in the past.
class Clock {
public:
  uint64_t operator[](Lane lane) const {
    return lane < ticks.size() ? ticks[lane] : 0;
  }

  void advance(Lane lane, uint64_t tick) {
    if (lane >= ticks.size())
      ticks.resize(lane + 1);
    ticks[lane] = std::max(ticks[lane], tick);
  }

  void join(const Clock &other) {
    for (Lane lane = 0; lane < other.ticks.size(); ++lane)
      advance(lane, other.ticks[lane]);
  }

  bool covers(const Clock &other) const {
    for (Lane lane = 0; lane < other.ticks.size(); ++lane)
      if ((*this)[lane] < other.ticks[lane])
        return false;
    return true;
  }

private:
  std::vector<uint64_t> ticks;
};

} // namespace fp8::sim

#endif // FP8SIM_GPU_CLOCK_H
