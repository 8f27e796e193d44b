//===- Clocks.h - The clocks of several hosts -------------------*- C++ -*-===//

#ifndef FP8RT_TRACE_CLOCKS_H
#define FP8RT_TRACE_CLOCKS_H

#include "comm/Communicator.h"

#include <chrono>
#include <functional>

namespace fp8::rt {

using Nanoseconds = int64_t;

/// The same for all processes of a host.
inline Nanoseconds hostTime() {
  return std::chrono::nanoseconds(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

/// What our clock and that of rank 0 showed at one moment.
struct ClockReading {
  Nanoseconds ours, leaders;
};

/// All members call it. The error is at most half the fastest round trip to
/// rank 0, and none if the two clocks are one.
ClockReading compareClocks(Communicator &links,
                           const std::function<Nanoseconds()> &clock);

/// Our `time` on the clock of rank 0. Clocks drift apart, hence two readings.
Nanoseconds toLeadersTime(Nanoseconds time, ClockReading first,
                          ClockReading last);

} // namespace fp8::rt

#endif // FP8RT_TRACE_CLOCKS_H
