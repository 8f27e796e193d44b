//===- Bench.cpp - Times an entry -----------------------------------------===//

#include "Bench.h"

#include "support/Errors.h"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <vector>

namespace fp8::tools {

static int64_t bytesInStatus(std::string_view field) {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;)
    if (word == field && status >> kibibytes)
      return kibibytes * 1024;
  fail("/proc/self/status has no field {}", field);
}

MemoryUse measureMemory(fp8rt::Session &session) {
  return {session.maximum(bytesInStatus("VmRSS:")),
          session.maximum(bytesInStatus("VmHWM:"))};
}

/// The milliseconds that each of `count` calls takes, in ascending order.
static std::vector<double> sample(fp8rt::Session &session, uint32_t entry,
                                  size_t count) {
  std::vector<double> times(count);
  for (double &time : times) {
    auto start = std::chrono::steady_clock::now();
    session.run(entry);
    time = std::chrono::duration<double, std::milli>(
               std::chrono::steady_clock::now() - start)
               .count();
  }
  std::ranges::sort(times);
  return times;
}

Timing timeCalls(fp8rt::Session &session, uint32_t entry, uint32_t iterations) {
  constexpr size_t warmUps = 2;
  constexpr double budgetMs = 1000, fewest = 5, most = 10'000;
  double estimateMs = sample(session, entry, warmUps).front();
  auto affordable = int64_t(std::clamp(budgetMs / estimateMs, fewest, most));
  // Each process has its own estimate, and all must make as many calls.
  size_t count = session.maximum(iterations ? iterations : affordable);
  std::vector<double> times = sample(session, entry, count);
  return {count, times.front(),
          (times[(count - 1) / 2] + times[count / 2]) / 2};
}

} // namespace fp8::tools
