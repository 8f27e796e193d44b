//===- Scales.h - An operand's scales and zero points -----------*- C++ -*-===//
//
// A segment is a run of depths over which no scale or zero point changes. All
// of a loop's segments have one length, a power of two.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_CPU_GEMM_SCALES_H
#define FP8RT_CPU_GEMM_SCALES_H

#include "cpu/gemm/Kernels.h"
#include "cpu/gemm/Vector.h"

namespace fp8::rt::gemm::FP8_GEMM_VARIANT {

static_assert(bandRows % width == 0);

/// Whether scales change along the depth. Others wait until the sums are whole.
inline bool hasBlocks(const Operand &matrix) {
  return matrix.scaleLayout.blockDepth != 0;
}

/// Whether a value times its block's scale may need more bits than the value.
inline bool hasRoundingScales(const Operand &matrix) {
  return hasBlocks(matrix) && !matrix.hasPow2Scales;
}

/// The longest segment that divides `limit`.
inline size_t segmentOf(const Operand &matrix, size_t limit) {
  return size_t{1} << __builtin_ctzl(matrix.scaleLayout.blockDepth | limit);
}

inline size_t blockOf(const Operand &matrix, size_t depth) {
  return hasBlocks(matrix) ? depth / matrix.scaleLayout.blockDepth : 0;
}

inline size_t scaleIndex(const Operand &matrix, size_t row, size_t block) {
  const ScaleLayout &layout = matrix.scaleLayout;
  return row / bandRows * layout.bandStride +
         row % bandRows * layout.rowStride + block * layout.blockStride;
}

/// The scale that a row's whole sums get.
inline float rowScale(const Operand &matrix, size_t row) {
  return hasBlocks(matrix) ? 1 : matrix.scales[scaleIndex(matrix, row, 0)];
}

template <typename T>
[[gnu::noinline]] void gather(const T *from, size_t stride, size_t count,
                              T *to) {
#pragma nounroll
  for (size_t i = 0; i < width; ++i)
    to[i] = i < count ? from[i * stride] : T{};
}

/// The scales and zero points of one block, for each row of a panel.
class PanelScales {
public:
  PanelScales(const Operand &matrix, size_t firstRow, size_t block)
      : matrix(matrix), index(scaleIndex(matrix, firstRow, block)),
        rows(matrix.rows - firstRow) {}

  [[gnu::always_inline]] Floats ofBlock() const {
    return hasBlocks(matrix) ? read(matrix.scales) : 1;
  }
  Floats ofRow() const { return hasBlocks(matrix) ? 1 : read(matrix.scales); }
  [[gnu::always_inline]] Bytes zeroPoints() const {
    return matrix.zeroPoints
               ? read(reinterpret_cast<const uint8_t *>(matrix.zeroPoints))
               : 0;
  }

  /// Prefetches those that lie `distance` entries further on.
  [[gnu::always_inline]] void prefetchAt(size_t distance) const {
    for (size_t byte = 0; byte < sizeof(Floats); byte += cacheLine)
      prefetch(matrix.scales, (index + distance) * sizeof(float) + byte);
    if (matrix.zeroPoints)
      prefetch(matrix.zeroPoints, index + distance);
  }

private:
  template <typename T>
  [[gnu::always_inline]] Vector<T> read(const T *list) const {
    if (matrix.scaleLayout.rowStride == 1 && rows >= width) [[likely]]
      return load<Vector<T>>(list + index);
    if (matrix.scaleLayout.rowStride == 0)
      return list[index];
    T gathered[width];
    gather(list + index, matrix.scaleLayout.rowStride, rows, gathered);
    return load<Vector<T>>(gathered);
  }

  const Operand &matrix;
  size_t index, rows;
};

} // namespace fp8::rt::gemm::FP8_GEMM_VARIANT

#endif // FP8RT_CPU_GEMM_SCALES_H
