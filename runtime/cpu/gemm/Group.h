//===- Group.h - Panels that a stream reads by turns ------------*- C++ -*-===//

#ifndef FP8RT_CPU_GEMM_GROUP_H
#define FP8RT_CPU_GEMM_GROUP_H

#include "cpu/gemm/Scales.h"

namespace fp8::rt::gemm::FP8_GEMM_VARIANT {

/// Packed codes of evenly spaced panels.
struct Panels {
  const std::byte *operator[](size_t i) const { return codes + i * stride; }

  const std::byte *codes;
  size_t stride;
};

struct Group {
  size_t firstRowOf(size_t member) const {
    return firstRow + member * gap * width;
  }

  Panels panels;
  size_t count;
  /// The first panel's first row, and the panels from one member to the next.
  size_t firstRow, gap;
  /// The first panel's. Each panel of the block has as many as lhs has rows.
  Floats *sums;
};

struct GatheredScales {
  Floats scales;
  Bytes zeroPoints;
};

/// Follows a stream along the depth, and has the block scales and zero points
/// of each member ready to load. Those in the `Panels` layout are read where
/// they lie. Others, and those that the matrix lacks, are put in `gathered`.
template <size_t Count>
class GroupScales {
public:
  [[gnu::always_inline]] GroupScales(const Operand &matrix, const Group &group,
                                     size_t depth, GatheredScales *gathered)
      : matrix(matrix), group(group), gathered(gathered),
        blockDepth(matrix.scaleLayout.blockDepth),
        block(blockOf(matrix, depth)),
        left(blockDepth ? (block + 1) * blockDepth - depth : SIZE_MAX),
        isInPlace(blockDepth && matrix.scaleLayout.rowStride == 1),
        zeroPointStride(isInPlace && matrix.zeroPoints ? bandRows : 0) {
    gather(matrix, group, block, gathered);
#pragma unroll
    for (size_t i = 0; i < Count; ++i) {
      size_t index = scaleIndex(matrix, group.firstRowOf(i), block);
      scales[i] = isInPlace ? matrix.scales + index
                            : reinterpret_cast<float *>(&gathered[i].scales);
      zeroPoints[i] =
          zeroPointStride
              ? matrix.zeroPoints + index
              : reinterpret_cast<std::byte *>(&gathered[i].zeroPoints);
    }
  }

  Floats of(size_t member) const { return load<Floats>(scales[member]); }
  const std::byte *zeroPointsOf(size_t member) const {
    return zeroPoints[member];
  }

  [[gnu::always_inline]] void pass(size_t segment) {
    left -= segment;
    if (left != 0)
      return;
    left = blockDepth;
    if (!isInPlace) [[unlikely]]
      return gather(matrix, group, ++block, gathered);
#pragma unroll
    for (size_t i = 0; i < Count; ++i) {
      scales[i] += bandRows;
      zeroPoints[i] += zeroPointStride;
      for (size_t byte = 0; byte < sizeof(Floats); byte += cacheLine)
        prefetch(scales[i], blocksAhead * bandRows * sizeof(float) + byte);
      prefetch(zeroPoints[i], blocksAhead * bandRows);
    }
  }

private:
  static constexpr size_t blocksAhead = 16;

  [[gnu::noinline]] static void gather(const Operand &matrix,
                                       const Group &group, size_t block,
                                       GatheredScales *gathered) {
    if (block * matrix.scaleLayout.blockDepth >= matrix.depth)
      return;
#pragma nounroll
    for (size_t i = 0; i < Count; ++i) {
      PanelScales panel(matrix, group.firstRowOf(i), block);
      gathered[i] = {panel.ofBlock(), panel.zeroPoints()};
    }
  }

  const Operand &matrix;
  const Group &group;
  GatheredScales *gathered;
  size_t blockDepth, block;
  /// The depths up to the end of the block.
  size_t left;
  bool isInPlace;
  size_t zeroPointStride;
  const float *scales[Count];
  const std::byte *zeroPoints[Count];
};

} // namespace fp8::rt::gemm::FP8_GEMM_VARIANT

#endif // FP8RT_CPU_GEMM_GROUP_H
