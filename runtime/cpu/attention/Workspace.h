//===- Workspace.h - One thread's scratch memory ----------------*- C++ -*-===//

#ifndef FP8RT_CPU_ATTENTION_WORKSPACE_H
#define FP8RT_CPU_ATTENTION_WORKSPACE_H

#include "cpu/attention/Kernels.h"
#include "cpu/attention/Tile.h"

namespace fp8::rt::attention::FP8_GEMM_VARIANT {

constexpr size_t maxRows = 192;
constexpr size_t stretchPanels = stretchKeys / width;
static_assert(maxRows % tileRows == 0 && tileRows <= width);

/// Arrays of vectors, laid end to end. Their sizes depend on the depths alone.
class Workspace {
public:
  Workspace(const Problem &problem, std::byte *scratch)
      : depthVectors(divideUp(problem.depth, width)),
        valueVectors(divideUp(problem.valueDepth, width)),
        start(reinterpret_cast<Floats *>(scratch)) {}

  size_t bytes() const { return end * sizeof(Floats); }

  // For each row of the block.
  Floats *query(size_t row) const { return start + row * depthVectors; }
  /// The weighted sum of values so far.
  Floats *sums(size_t row) const { return start + sumsAt + row * valueVectors; }
  /// The weights so far, summed within lanes.
  Floats &totals(size_t row) const { return start[totalsAt + row]; }

  // For each row of a tile, over one stretch.
  Floats *scores(size_t row) const {
    return start + scoresAt + row * stretchPanels;
  }
  Floats *weights(size_t row) const { return scores(tileRows + row); }

  // For the keys of one stretch.
  /// A vector for each depth, with a key in each lane.
  Floats *keys(size_t panel) const {
    return start + keysAt + panel * depthVectors * width;
  }
  /// One panel's keys in f32, before they are transposed.
  Floats *widenedKey(size_t key) const {
    return keys(stretchPanels) + key * depthVectors;
  }
  /// That vector of each key's value.
  Floats *values(size_t vector) const {
    return start + valuesAt + vector * valueStride;
  }

  const size_t depthVectors, valueVectors;

private:
  /// Odd, so that one key's vectors fall into different sets of the cache.
  static constexpr size_t valueStride = stretchKeys + 1;

  Floats *const start;
  const size_t sumsAt = maxRows * depthVectors;
  const size_t totalsAt = sumsAt + maxRows * valueVectors;
  const size_t scoresAt = totalsAt + maxRows;
  const size_t keysAt = scoresAt + 2 * tileRows * stretchPanels;
  const size_t valuesAt = keysAt + (stretchKeys + width) * depthVectors;
  const size_t end = valuesAt + valueVectors * valueStride;
};

} // namespace fp8::rt::attention::FP8_GEMM_VARIANT

#endif // FP8RT_CPU_ATTENTION_WORKSPACE_H
