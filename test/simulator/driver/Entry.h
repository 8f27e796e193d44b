//===- Entry.h - The frame of a driver entry point --------------*- C++ -*-===//

#ifndef FP8SIM_DRIVER_ENTRY_H
#define FP8SIM_DRIVER_ENTRY_H

#include "gpu/Stream.h"
#include "support/Refusal.h"

namespace fp8::sim {

template <typename Body>
CUresult driverCall(Body body, const char *name = __builtin_FUNCTION()) {
  return entryPoint(name, CUDA_ERROR_UNKNOWN, body);
}

/// The place for a call's result.
template <typename T>
T &out(T *pointer) {
  require(pointer != nullptr, CUDA_ERROR_INVALID_VALUE,
          "a result pointer is null");
  return *pointer;
}

/// Blocks the host until `time`, and refuses if the work faulted.
inline void synchronize(Context &context, const Clock &time) {
  count(Counter::Synchronizations);
  scheduler().wait(time);
  context.requireUsable();
}

} // namespace fp8::sim

#endif // FP8SIM_DRIVER_ENTRY_H
