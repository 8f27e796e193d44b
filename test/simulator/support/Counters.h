//===- Counters.h - What the process has asked of the GPUs ------*- C++ -*-===//

#ifndef FP8SIM_SUPPORT_COUNTERS_H
#define FP8SIM_SUPPORT_COUNTERS_H

#include <cstdint>

namespace fp8::sim {

enum class Counter {
  Allocations,
  Frees,
  Synchronizations,
  KernelLaunches,
  Matmuls,
  Collectives,
  GraphInstantiations,
  GraphLaunches,
  Refusals,
};

void count(Counter counter);

} // namespace fp8::sim

/// Reads a counter by its name in snake case, or gives -1 if there is none.
/// Tests find this in libcuda.so.1 with dlsym.
extern "C" int64_t fp8simCounter(const char *name);

#endif // FP8SIM_SUPPORT_COUNTERS_H
