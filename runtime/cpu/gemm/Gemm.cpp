//===- Gemm.cpp - Picks the kernels for this CPU --------------------------===//

#include "cpu/gemm/Gemm.h"
#include "cpu/gemm/Blocked.h"
#include "support/Error.h"

namespace fp8::rt {

Isa detectIsa() {
  if (!__builtin_cpu_supports("x86-64-v3"))
    throw Error("this CPU lacks AVX2 (x86-64-v3), which the CPU device needs");
  if (!__builtin_cpu_supports("x86-64-v4"))
    return Isa::Avx2;
  return __builtin_cpu_supports("avx512bf16") &&
                 __builtin_cpu_supports("avx512vbmi")
             ? Isa::Avx512Bf16
             : Isa::Avx512;
}

std::unique_ptr<Gemm> createGemm(Isa isa, unsigned threads) {
  struct Variant {
    const char *name;
    const gemm::Kernels &kernels;
  };
  const Variant variants[] = {{"AVX2", gemm::avx2::kernels},
                              {"AVX-512", gemm::avx512::kernels},
                              {"AVX-512 BF16", gemm::avx512bf16::kernels}};

  const Variant &variant = variants[static_cast<size_t>(isa)];
  if (isa > detectIsa())
    throw Error("this CPU lacks {}", variant.name);
  return gemm::createBlockedGemm(variant.kernels, threads);
}

} // namespace fp8::rt
