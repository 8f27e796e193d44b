//===- Module.h - The host code that stands for some PTX --------*- C++ -*-===//

#ifndef FP8SIM_KERNEL_MODULE_H
#define FP8SIM_KERNEL_MODULE_H

#include "kernel/Abi.h"
#include "kernel/Intrinsics.h"

#include <span>

namespace fp8::sim {

class Module {
public:
  /// Finds the LLVM IR of `ptx` in FP8SIM_KERNELS, and loads it retargeted.
  explicit Module(std::string_view ptx);

  const KernelInfo &kernel(std::string_view name) const;

  std::span<const SharedInfo> sharedVariables() const {
    return {info->shared, info->sharedCount};
  }

private:
  /// Stays loaded, as every GPU of the process shares it.
  const ModuleInfo *info;
};

} // namespace fp8::sim

#endif // FP8SIM_KERNEL_MODULE_H
