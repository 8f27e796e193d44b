//===- Problem.h - A matmul, and the rules that it must meet ----*- C++ -*-===//

#ifndef FP8SIM_CUBLASLT_PROBLEM_H
#define FP8SIM_CUBLASLT_PROBLEM_H

#include "cublaslt/Descriptors.h"
#include "support/Settings.h"

namespace fp8::sim {

size_t bytesOf(cudaDataType type);
bool isFp8(cudaDataType type);

/// D[m, n] = alpha * op(A)[m, k] * op(B)[k, n] + beta * C[m, n] + bias[m].
struct Problem {
  Description description;
  Layout a, b, c, d;

  bool transposesA() const { return description.transA != CUBLAS_OP_N; }
  bool transposesB() const { return description.transB != CUBLAS_OP_N; }
  int64_t m() const { return transposesA() ? a.cols : a.rows; }
  int64_t k() const { return transposesA() ? a.rows : a.cols; }
  int64_t n() const { return transposesB() ? b.rows : b.cols; }
  bool hasBias() const {
    return description.epilogue == CUBLASLT_EPILOGUE_BIAS;
  }

  /// The one type that a bias may have.
  cudaDataType biasType() const {
    return isFp8(a.type) && d.type == CUDA_R_32F ? CUDA_R_16BF : d.type;
  }

  /// The alignment in bytes that every algorithm needs of a matrix.
  size_t alignmentOf(const Layout &layout) const {
    return isFp8(a.type) ? 16 : bytesOf(layout.type);
  }

  /// Refuses what cuBLASLt refuses on `chip`.
  void check(const Chip &chip) const;
};

} // namespace fp8::sim

#endif // FP8SIM_CUBLASLT_PROBLEM_H
