//===- Gemm.h - The CPU's matrix product ------------------------*- C++ -*-===//

#ifndef FP8RT_CPU_GEMM_GEMM_H
#define FP8RT_CPU_GEMM_GEMM_H

#include "executor/Device.h"

namespace fp8::rt {

enum class Isa { Avx2, Avx512, Avx512Bf16 };

/// The best that this CPU has. Throws Error below AVX2.
Isa detectIsa();

/// Serves one device's Matmul and PackMatrix steps. Plans share its workspace.
/// Operands are f32, f16, bf16 or any fp8, in any pair. Their f32 scales, if
/// any, each serve one row or all rows, over any stretch of the depth. The
/// right-hand side may be packed, and may be integers with zero points.
class Gemm {
public:
  virtual ~Gemm() = default;
  virtual std::unique_ptr<MatmulPlan> plan(const fb::Matmul &matmul) = 0;
  virtual void pack(const fb::PackMatrix &pack, const void *from, void *to) = 0;
};

std::unique_ptr<Gemm> createGemm(Isa isa, unsigned threads);

} // namespace fp8::rt

#endif // FP8RT_CPU_GEMM_GEMM_H
