//===- Context.h - A GPU's primary context ----------------------*- C++ -*-===//

#ifndef FP8SIM_GPU_CONTEXT_H
#define FP8SIM_GPU_CONTEXT_H

#include "gpu/Memory.h"
#include "support/Settings.h"

namespace fp8::sim {

class Stream;

/// Lives from the first retain to the last release. It is never deleted, so
/// that what outlives it can be refused.
struct Context {
  explicit Context(CUdevice device);

  /// Refuses once the context has been released, or work in it has faulted.
  void requireUsable() const;

  const CUdevice device;
  /// The machine's number for this GPU, whichever GPUs are visible.
  const int gpu;
  const Chip &chip;
  Memory memory;
  unsigned retains = 0;
  CUresult fault = CUDA_SUCCESS;
  std::vector<Stream *> streams;
  Stream *legacyStream = nullptr;
  /// The end of the latest collective. They run one at a time.
  Clock collectives;
};

void initializeDriver();
void requireDriver();

Context &retainPrimaryContext(CUdevice device);
void releasePrimaryContext(CUdevice device);

inline CUcontext handleOf(Context *context) {
  return reinterpret_cast<CUcontext>(context);
}
Context &contextOf(CUcontext handle);

/// The calling thread's contexts, with the current one last.
std::vector<Context *> &contextStack();

/// Refuses if there is none, or it is not usable.
Context &currentContext();

} // namespace fp8::sim

#endif // FP8SIM_GPU_CONTEXT_H
