//===- Product.h - The arithmetic of a matmul -------------------*- C++ -*-===//

#ifndef FP8SIM_CUBLASLT_PRODUCT_H
#define FP8SIM_CUBLASLT_PRODUCT_H

#include "cublaslt/Problem.h"
#include "gpu/Memory.h"

namespace fp8::sim {

/// Alpha or beta: a value that the call fixed, unless it has an address.
struct Factor {
  float value = 0;
  CUdeviceptr address = 0;
};

/// A checked problem with its operands. It sums in f32, and rounds once.
struct Product {
  Problem problem;
  Factor alpha, beta;
  CUdeviceptr a, b, c, d;
  CUdeviceptr workspace;
  size_t workspaceBytes;

  bool operator()(const Execution &execution) const;
};

/// The bytes from a matrix's first element to the end of its last batch.
size_t extentOf(const Layout &layout);

} // namespace fp8::sim

#endif // FP8SIM_CUBLASLT_PRODUCT_H
