//===- Blocked.h - A GEMM made from a set of kernels ------------*- C++ -*-===//

#ifndef FP8RT_CPU_GEMM_BLOCKED_H
#define FP8RT_CPU_GEMM_BLOCKED_H

#include "cpu/gemm/Gemm.h"
#include "cpu/gemm/Kernels.h"

namespace fp8::rt::gemm {

/// Cuts each product into blocks, and deals them out to `threads` threads.
std::unique_ptr<Gemm> createBlockedGemm(const Kernels &kernels,
                                        unsigned threads);

} // namespace fp8::rt::gemm

#endif // FP8RT_CPU_GEMM_BLOCKED_H
