//===- Kernels.h - A program's kernels on one GPU ---------------*- C++ -*-===//

#ifndef FP8RT_CUDA_KERNELS_H
#define FP8RT_CUDA_KERNELS_H

#include "cuda/Gpu.h"

#include <vector>

namespace fp8::rt::cuda {

/// Has the driver compile PTX. The GPU's context must be current.
Owned<CUmodule> compilePtx(const Gpu &gpu, const std::string &ptx);

class Kernels {
public:
  /// Checks that the GPU suits the program's target, has the driver compile the
  /// PTX, and queues the zeroing of the kernels' scratch memory on `stream`.
  Kernels(const Gpu &gpu, const fb::Program &program, CUstream stream);

  void launch(unsigned index, std::span<void *const> args, CUstream stream);

private:
  struct Kernel {
    std::string name;
    CUfunction function;
    unsigned blocks, threads;
    size_t argCount;
    Buffer scratch;
    /// Room for a launch's pointers, then the scratch pointer if there is one.
    std::vector<void *> values;
    /// The address of each value, which is what the driver takes.
    std::vector<void *> parameters;
  };

  Kernel load(const fb::Kernel &description, CUstream stream) const;

  const Gpu &gpu;
  Owned<CUmodule> module;
  std::vector<Kernel> kernels;
};

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_KERNELS_H
