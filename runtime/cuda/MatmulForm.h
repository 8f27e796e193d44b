//===- MatmulForm.h - A matmul step in cuBLASLt's terms ---------*- C++ -*-===//

#ifndef FP8RT_CUDA_MATMULFORM_H
#define FP8RT_CUDA_MATMULFORM_H

#include "cuda/Gpu.h"

#include <cublasLt.h>

namespace fp8::rt::cuda {

/// A Matmul step that cuBLASLt can compute on a given GPU.
struct MatmulForm {
  struct Type {
    cudaDataType type;
    size_t bytes;
  };

  /// Throws Error, naming the step and what cuBLASLt lacks for it.
  MatmulForm(const fb::Matmul &matmul, const Gpu &gpu);

  /// For messages: "the 4x32x64 (m, n, k) matmul of E4M3 by E4M3 into BF16".
  std::string name;
  uint64_t m, n, k, batch;
  Type lhs, rhs, result;
  bool hasLhsScales, hasRhsScales, hasBias;
  /// Both are scalar, or neither is.
  cublasLtMatmulMatrixScale_t lhsMode = CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F;
  cublasLtMatmulMatrixScale_t rhsMode = CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F;

  bool hasSingleScales() const {
    return lhsMode == CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F;
  }
};

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_MATMULFORM_H
