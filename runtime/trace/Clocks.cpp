//===- Clocks.cpp - The clocks of several hosts ---------------------------===//

#include "trace/Clocks.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace fp8::rt {

ClockReading compareClocks(Communicator &links,
                           const std::function<Nanoseconds()> &clock) {
  constexpr unsigned roundTrips = 16;
  constexpr fb::Stream stream = fb::Stream::Compute;
  Nanoseconds leaders = 0;
  Transfer message{&leaders, &leaders, sizeof leaders};
  if (links.rank() == 0) {
    for (unsigned peer = 1; peer < links.size(); ++peer)
      for (unsigned trip = 0; trip < roundTrips; ++trip) {
        links.recv(message, peer, stream);
        leaders = clock();
        links.send(message, peer, stream);
      }
    leaders = clock();
    return {leaders, leaders};
  }

  // Rank 0 reads its clock between our question and its answer, so each trip
  // bounds its lead from both sides.
  Nanoseconds least = std::numeric_limits<Nanoseconds>::min(),
              most = std::numeric_limits<Nanoseconds>::max();
  for (unsigned trip = 0; trip < roundTrips; ++trip) {
    Nanoseconds asked = clock();
    links.send(message, 0, stream);
    links.recv(message, 0, stream);
    least = std::max(least, leaders - clock());
    most = std::min(most, leaders - asked);
  }
  bool isOneClock = least <= 0 && 0 <= most;
  Nanoseconds ours = clock();
  return {ours, ours + (isOneClock ? 0 : std::midpoint(least, most))};
}

Nanoseconds toLeadersTime(Nanoseconds time, ClockReading first,
                          ClockReading last) {
  Nanoseconds elapsed = time - first.ours, between = last.ours - first.ours,
              gained = last.leaders - first.leaders - between;
  double drift = between > 0 ? double(gained) / double(between) : 0;
  return first.leaders + elapsed + std::llround(double(elapsed) * drift);
}

} // namespace fp8::rt
