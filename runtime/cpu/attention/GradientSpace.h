//===- GradientSpace.h - The memory of attention's gradients ----*- C++ -*-===//
//
// Strides are odd numbers of vectors, so that a column of any of these arrays
// is spread over the sets of the cache.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_CPU_ATTENTION_GRADIENTSPACE_H
#define FP8RT_CPU_ATTENTION_GRADIENTSPACE_H

#include "cpu/attention/Workspace.h"

namespace fp8::rt::attention::FP8_GEMM_VARIANT {

constexpr size_t blockRows = GradientKernels::blockRows;
static_assert(blockRows % tileRows == 0 &&
              sizeof(Floats) <= GradientKernels::sumsAlignment);

/// Rows of vectors.
struct Grid {
  Floats *operator[](size_t row) const { return start + row * stride; }
  const float *scalars(size_t row) const {
    return reinterpret_cast<float *>(start + row * stride);
  }
  size_t scalarStride() const { return stride * width; }

  Floats *start;
  size_t stride;
};

/// One thread's scratch memory.
class GradientSpace {
public:
  GradientSpace(const Problem &problem, std::byte *scratch)
      : depthVectors(divideUp(problem.depth, width)),
        valueVectors(divideUp(problem.valueDepth, width)),
        stretches(divideUp(problem.keys, stretchKeys)),
        start(reinterpret_cast<Floats *>(scratch)) {}

  size_t bytes() const { return end * sizeof(Floats); }

  // For each row of the block.
  Grid queries() const { return {start, depthVectors | 1}; }
  Grid resultGradients() const { return {start + givenAt, valueVectors | 1}; }
  Grid queryGradients() const { return {start + sumsAt, depthVectors}; }
  /// Over the stretch from key `first`: the scores, and later the weights.
  Grid scores(size_t first) const {
    return {start + scoresAt + first / stretchKeys * 2 * scoresSize,
            scoreStride};
  }
  /// The gradients of the weights, and later of the products with the keys.
  Grid slopes(size_t first) const {
    return {scores(first).start + scoresSize, scoreStride};
  }

  /// A stretch of keys or values in f32: a row for each, or one for each
  /// vector.
  Grid byKey() const { return {start + decodedAt, mostVectors | 1}; }
  Grid byVector() const { return {start + decodedAt, stretchKeys + 1}; }
  /// For each panel of the stretch, a vector for each depth.
  Grid transposed() const { return {start + panelsAt, mostVectors * width}; }

  const size_t depthVectors, valueVectors;

private:
  static constexpr size_t scoreStride = stretchPanels + 1;
  static constexpr size_t scoresSize = blockRows * scoreStride;

  const size_t stretches;
  Floats *const start;
  const size_t mostVectors =
      depthVectors > valueVectors ? depthVectors : valueVectors;
  const size_t givenAt = blockRows * (depthVectors | 1);
  const size_t sumsAt = givenAt + blockRows * (valueVectors | 1);
  const size_t decodedAt = sumsAt + blockRows * depthVectors;
  const size_t panelsAt = decodedAt + (stretchKeys + 1) * (mostVectors | 1);
  const size_t scoresAt = panelsAt + stretchKeys * mostVectors;
  const size_t end = scoresAt + stretches * 2 * scoresSize;
};

/// The sums have, for each stretch, a row for each vector of a key and then for
/// each of a value. The row has that vector's gradient for every key.
constexpr size_t sumsStride = stretchKeys + 1;

inline size_t sumsBytesOfStretch(const Problem &problem) {
  return (divideUp(problem.depth, width) +
          divideUp(problem.valueDepth, width)) *
         sumsStride * sizeof(Floats);
}

inline size_t sumsBytes(const Problem &problem) {
  constexpr size_t unit = GradientKernels::sumsAlignment;
  size_t stretches = divideUp(problem.keys, stretchKeys);
  return divideUp(stretches * sumsBytesOfStretch(problem), unit) * unit;
}

} // namespace fp8::rt::attention::FP8_GEMM_VARIANT

#endif // FP8RT_CPU_ATTENTION_GRADIENTSPACE_H
