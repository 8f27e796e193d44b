//===- Launch.h - Runs a grid, block after block ----------------*- C++ -*-===//

#ifndef FP8SIM_KERNEL_LAUNCH_H
#define FP8SIM_KERNEL_LAUNCH_H

#include "gpu/Memory.h"
#include "kernel/Module.h"

namespace fp8::sim {

struct Launch {
  std::shared_ptr<const Module> module;
  const KernelInfo *kernel;
  unsigned blocks, threads;
  std::vector<uint64_t> arguments;
};

void run(const Launch &launch, const Execution &execution);

} // namespace fp8::sim

#endif // FP8SIM_KERNEL_LAUNCH_H
