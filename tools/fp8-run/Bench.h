//===- Bench.h - Times an entry ---------------------------------*- C++ -*-===//

#ifndef FP8RT_TOOLS_FP8_RUN_BENCH_H
#define FP8RT_TOOLS_FP8_RUN_BENCH_H

#include "fp8rt/Runtime.h"

namespace fp8::tools {

/// In bytes, for the largest process.
struct MemoryUse {
  int64_t resident, peak;
};

/// Every process of the session makes this call.
MemoryUse measureMemory(fp8rt::Session &session);

struct Timing {
  size_t iterations;
  double minimumMs, medianMs;
};

/// Warms up, then times `iterations` calls, or about a second's worth if that
/// is 0. Every process of the session makes this call.
Timing timeCalls(fp8rt::Session &session, uint32_t entry, uint32_t iterations);

} // namespace fp8::tools

#endif // FP8RT_TOOLS_FP8_RUN_BENCH_H
