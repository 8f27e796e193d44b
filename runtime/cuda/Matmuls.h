//===- Matmuls.h - Matmul steps, served by cuBLASLt -------------*- C++ -*-===//

#ifndef FP8RT_CUDA_MATMULS_H
#define FP8RT_CUDA_MATMULS_H

#include "cuda/CublasLt.h"
#include "cuda/Streams.h"

namespace fp8::rt::cuda {

/// What a device's matmuls share. One workspace is enough, as they all run on
/// the compute stream.
class Matmuls {
public:
  Matmuls(const Gpu &gpu, const Streams &streams);

  /// The plan must not outlive this object.
  std::unique_ptr<MatmulPlan> plan(const fb::Matmul &matmul) const;

private:
  class Plan;

  const Gpu &gpu;
  const Streams &streams;
  Owned<cublasLtHandle_t> handle;
  uint64_t workspaceBytes;
  Buffer workspace;
  /// Aligned room for one scale of each operand.
  Buffer scaleSlots;
};

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_MATMULS_H
