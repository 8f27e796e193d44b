//===- CublasLt.h - cuBLASLt's entry points ---------------------*- C++ -*-===//

#ifndef FP8RT_CUDA_CUBLASLT_H
#define FP8RT_CUDA_CUBLASLT_H

#include <cublasLt.h>

#include <string_view>

#define FP8RT_CUBLASLT_FUNCTIONS(X)                                            \
  X(create, cublasLtCreate)                                                    \
  X(destroy, cublasLtDestroy)                                                  \
  X(getStatusName, cublasLtGetStatusName)                                      \
  X(matmul, cublasLtMatmul)                                                    \
  X(getHeuristic, cublasLtMatmulAlgoGetHeuristic)                              \
  X(descCreate, cublasLtMatmulDescCreate)                                      \
  X(descDestroy, cublasLtMatmulDescDestroy)                                    \
  X(descSet, cublasLtMatmulDescSetAttribute)                                   \
  X(preferenceCreate, cublasLtMatmulPreferenceCreate)                          \
  X(preferenceDestroy, cublasLtMatmulPreferenceDestroy)                        \
  X(preferenceSet, cublasLtMatmulPreferenceSetAttribute)                       \
  X(layoutCreate, cublasLtMatrixLayoutCreate)                                  \
  X(layoutDestroy, cublasLtMatrixLayoutDestroy)                                \
  X(layoutSet, cublasLtMatrixLayoutSetAttribute)

namespace fp8::rt::cuda {

struct CublasLt {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `member` is a declarator.
#define FP8RT_DECLARE(member, name) decltype(&(name)) member;
  FP8RT_CUBLASLT_FUNCTIONS(FP8RT_DECLARE)
#undef FP8RT_DECLARE
};

/// Loads the library on first use. Throws Error if it is missing or too old.
const CublasLt &cublasLt();

/// Throws "cuBLASLt cannot <action>: <why>" unless the status is success.
void check(cublasStatus_t status, std::string_view action);

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_CUBLASLT_H
