//===- Segments.h - Inner loops for integers and block scales ---*- C++ -*-===//
//
// A block's scale goes either into its values as they are decoded, or into the
// sum of each segment. The first suits tiles, where many rows share the
// decoding. The second suits streams, where they do not, and the bf16 dot
// product, which would round a value that is scaled by other than a power of 2.
//
// Unlike those of Tile.h, these loops always apply a format's `gain`, since a
// scale may leave no range to spare.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_CPU_GEMM_SEGMENTS_H
#define FP8RT_CPU_GEMM_SEGMENTS_H

#include "cpu/gemm/Integers.h"
#include "cpu/gemm/Tile.h"

namespace fp8::rt::gemm::FP8_GEMM_VARIANT {

/// The cells that a tile's loop takes in one round.
constexpr size_t roundCells = sliceBytes / sizeof(Cell);

/// Turns packed codes into the cells of `depths` of the panel at `firstRow`,
/// less their zero points, and times their block scales if `takesScales`.
template <typename F, typename Arithmetic>
[[gnu::noinline]] void decodeSegments(const Operand &matrix, size_t firstRow,
                                      Interval depths, size_t segment,
                                      bool takesScales, const std::byte *codes,
                                      Floats *panel) {
  using Decoder = BundleDecoder<F>;
  // Shorter segments are decoded bare, and corrected depth by depth, which
  // needs cells of f32.
  bool holdsBundles = segment >= maxBundleDepth;
  size_t run = holdsBundles ? segment : depths.size;

  for (size_t begin = 0; begin < depths.size; begin += run) {
    PanelScales scales(matrix, firstRow, blockOf(matrix, depths.begin + begin));
    scales.prefetchAt(matrix.scaleLayout.bandStride);
    Decoder decoder(holdsBundles ? scales.zeroPoints() : 0, matrix.isSigned);
    Floats scale = takesScales && holdsBundles ? scales.ofBlock() : 1;
    size_t end = min(begin + run, depths.size);
#pragma nounroll
    for (size_t at = begin; at < end; at += 2 * Decoder::steps)
#pragma unroll
      for (size_t i = 0; i < Decoder::steps; ++i) {
        Step step = decoder.decode(codes + packedBytes<F>(at) * width, i);
        Arithmetic::storeStep(panel + (at + 2 * i) / Arithmetic::cellDepth,
                              {step.even * decoderGain<F> * scale,
                               step.odd * decoderGain<F> * scale});
      }
  }

  if (Arithmetic::cellDepth == 1 && !holdsBundles)
    for (size_t at = 0; at < depths.size; ++at) {
      PanelScales scales(matrix, firstRow, blockOf(matrix, depths.begin + at));
      Bytes zeros = scales.zeroPoints();
      panel[at] -= matrix.isSigned
                       ? convert<Floats>(bitCast<Vector<int8_t>>(zeros))
                       : convert<Floats>(zeros);
      panel[at] *= scales.ofBlock();
    }

  for (size_t cell = divideUp(depths.size, Arithmetic::cellDepth);
       cell % roundCells != 0; ++cell)
    panel[cell] = 0;
}

/// The shortest segment that pays for scaling its sums in a tile, and the most
/// of them that a tile takes.
constexpr size_t minTileSegment = 16, maxTileSegments = 16;

/// The scales of a tile's segments, each `cells` long.
struct TileScales {
  size_t cells;
  /// Indexed by row, then by segment. Null if all are 1.
  const float (*lhs)[maxTileSegments];
  const Floats *rhs;
};

/// Whether the operand needs these loops rather than those of Tile.h.
template <typename F>
bool hasSegments(const Operand &matrix) {
  return Integer<F> || hasBlocks(matrix);
}

/// Whether bf16 holds the operand's values, and its blocks are long enough.
inline bool suitsBf16Dot(const Operand &matrix) {
  return matrix.format != Format::F32 && matrix.format != Format::F16 &&
         segmentOf(matrix, minTileSegment) == minTileSegment;
}

[[gnu::noinline]] inline void listRowScales(const Operand &matrix,
                                            Interval rows, Interval depths,
                                            size_t segment,
                                            float (*list)[maxTileSegments]) {
  for (size_t i = 0; i * segment < depths.size; ++i) {
    size_t block = blockOf(matrix, depths.begin + i * segment);
#pragma nounroll
    for (size_t row = 0; row < rows.size; ++row)
      list[row][i] = matrix.scales[scaleIndex(matrix, rows.begin + row, block)];
  }
}

[[gnu::noinline]] inline void listPanelScales(const Operand &matrix,
                                              size_t firstRow, Interval depths,
                                              size_t segment, Floats *list) {
  for (size_t at = 0; at < depths.size; at += segment)
    *list++ = PanelScales(matrix, firstRow, blockOf(matrix, depths.begin + at))
                  .ofBlock();
}

/// Like multiplyTile, but adds each segment to `sums` by itself, scaled.
template <typename Arithmetic, size_t Rows, size_t LhsStride>
[[gnu::noinline]] void multiplySegments(const Cell *lhs, const Floats *panel,
                                        size_t cells, Lookahead lookahead,
                                        TileScales scales, Floats *sums) {
  constexpr size_t lines =
      roundCells * Arithmetic::cellDepth * width / cacheLine;

  for (size_t byte = 0; byte < Rows * sizeof(Floats); byte += cacheLine)
    prefetch(sums + Rows, byte);

  for (size_t round = 0, segment = 0; round * roundCells < cells; ++segment) {
    Floats tile[Rows] = {};
    size_t end = min(cells, (segment + 1) * scales.cells);
    do {
      for (size_t line = 0; line < lines; ++line)
        lookahead.fetch(round * lines + line);
#pragma unroll
      for (size_t i = 0; i < roundCells * Rows; ++i) {
        size_t cell = round * roundCells + i / Rows, row = i % Rows;
        tile[row] = Arithmetic::accumulate(
            tile[row], lhs[row * LhsStride + cell], panel[cell]);
      }
    } while (++round * roundCells < end);

    // One scale may undo the other, so they meet before they meet the sums.
    Floats rhsScales = scales.rhs[segment];
    if (scales.lhs) {
#pragma unroll
      for (size_t row = 0; row < Rows; ++row)
        sums[row] = __builtin_elementwise_fma(
            tile[row], scales.lhs[row][segment] * rhsScales, sums[row]);
    } else {
#pragma unroll
      for (size_t row = 0; row < Rows; ++row)
        sums[row] = __builtin_elementwise_fma(tile[row], rhsScales, sums[row]);
    }
  }
}

} // namespace fp8::rt::gemm::FP8_GEMM_VARIANT

#endif // FP8RT_CPU_GEMM_SEGMENTS_H
