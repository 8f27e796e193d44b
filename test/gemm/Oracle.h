//===- Oracle.h - Matrices, and their products in f64 -----------*- C++ -*-===//

#ifndef FP8_TEST_GEMM_ORACLE_H
#define FP8_TEST_GEMM_ORACLE_H

#include "cpu/gemm/Gemm.h"

#include <string>
#include <vector>

namespace fp8::rt::test {

using Codes = std::vector<uint32_t>;

bool isInteger(fb::DType dtype);
/// Integers take a byte each, and so do their codes here.
size_t bytesOf(fb::DType dtype);
/// The value of a code, from the format's definition.
double decode(fb::DType dtype, uint32_t code);
std::vector<double> decodeAll(fb::DType dtype, const Codes &codes);
/// The code nearest to `value`, ties to even. `value` must be in range, unless
/// the format has infinities.
uint32_t encode(fb::DType dtype, double value);

struct Matrix {
  fb::DType dtype = fb::DType::F32;
  Codes codes;
  /// Indexed by product, by row if `scalesRows`, and by block.
  std::vector<float> scales;
  bool scalesRows = false;
  size_t blockDepth = 0;
  /// None, or one for each scale.
  Codes zeroPoints;
  /// Whether the GEMM gets both in the `Panels` layout.
  bool inPanels = false;
  bool pow2Scales = false;

  size_t countBlocks(size_t depth) const {
    return blockDepth ? (depth + blockDepth - 1) / blockDepth : 1;
  }
};

struct Problem {
  size_t m, n, k;
  size_t batch = 1;
  Matrix lhs, rhs;
  bool packed = false;
  fb::DType resultType = fb::DType::F32;
  Codes bias;

  fb::MatmulT toMatmul() const;
  std::string describe() const;
};

/// One element of a result, before any rounding.
struct Exact {
  double value;
  /// The sum of its terms' magnitudes, which bounds the rounding error.
  double magnitude;
};

/// Whether `actual` rounds from within `relativeError` of the magnitude.
bool roundsFrom(Exact exact, double relativeError, fb::DType dtype,
                double actual);

std::vector<Exact> multiplyExactly(const Problem &problem);

std::unique_ptr<MatmulPlan> plan(Gemm &gemm, const fb::MatmulT &matmul);

/// Returns the result's codes. Every buffer has its exact size and ends at a
/// page that faults; whatever is to be written starts out as NaN.
Codes run(Gemm &gemm, const Problem &problem);

} // namespace fp8::rt::test

#endif // FP8_TEST_GEMM_ORACLE_H
