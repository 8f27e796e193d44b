//===- Workspace.h - One thread's scratch memory ----------------*- C++ -*-===//

#ifndef FP8RT_CPU_ATTENTION_WORKSPACE_H
#define FP8RT_CPU_ATTENTION_WORKSPACE_H

#include "cpu/attention/Kernels.h"
#include "cpu/attention/Tile.h"

namespace fp8::rt::attention::FP8_GEMM_VARIANT {

constexpr size_t maxRows = 192;
constexpr size_t stretchKeys = 128;
constexpr size_t stretchPanels = stretchKeys / width;
static_assert(maxRows % tileRows == 0 && tileRows <= width);

/// The parts whose size is fixed.
struct Scores {
  /// Of one tile of rows over one stretch, before and after the exponential.
  Floats scores[tileRows][stretchPanels], weights[tileRows][stretchPanels];
  /// Each row's largest score so far. Its weights are relative to that.
  float maxima[maxRows];
  /// Each row's weights so far, summed within lanes.
  Floats totals[maxRows];
};

/// The parts that grow with the depths, as offsets in vectors after `Scores`.
struct Layout {
  explicit Layout(const Problem &problem)
      : depthVectors(divideUp(problem.depth, width)),
        valueVectors(divideUp(problem.valueDepth, width)) {}

  size_t depthVectors, valueVectors;
  /// [maxRows, depthVectors]
  size_t queries = 0;
  /// [maxRows, valueVectors]: each row's weighted sum of values so far.
  size_t sums = queries + maxRows * depthVectors;
  /// [stretchPanels, depthVectors * width], with a key in each lane.
  size_t keys = sums + maxRows * valueVectors;
  /// [valueVectors, valueStride], where the odd stride uses all cache sets.
  static constexpr size_t valueStride = stretchKeys + 1;
  size_t values = keys + stretchKeys * depthVectors;
  /// [width, depthVectors]: one panel's keys, widened but not yet transposed.
  size_t widened = values + valueVectors * valueStride;
  size_t end = widened + width * depthVectors;
};

} // namespace fp8::rt::attention::FP8_GEMM_VARIANT

#endif // FP8RT_CPU_ATTENTION_WORKSPACE_H
