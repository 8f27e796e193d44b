//===- MatmulForm.h - A matmul step in cuBLASLt's terms ---------*- C++ -*-===//

#ifndef FP8RT_CUDA_MATMULFORM_H
#define FP8RT_CUDA_MATMULFORM_H

#include "cuda/Gpu.h"

#include <library_types.h>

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
  /// Each side has a scale for each row, rather than at most one in all.
  bool rowScales = false;
};

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_MATMULFORM_H
