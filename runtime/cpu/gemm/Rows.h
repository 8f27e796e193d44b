//===- Rows.h - The rows of lhs and of the result ---------------*- C++ -*-===//

#ifndef FP8RT_CPU_GEMM_ROWS_H
#define FP8RT_CPU_GEMM_ROWS_H

#include "cpu/gemm/Scales.h"
#include "cpu/gemm/Tile.h"

namespace fp8::rt::gemm::FP8_GEMM_VARIANT {

/// The scales of a row's depths from `first`, which span several blocks.
[[gnu::noinline]] inline void spreadScales(const Operand &matrix, size_t row,
                                           size_t first, float *scales) {
#pragma nounroll
  for (size_t i = 0; i < width; ++i) {
    size_t block = blockOf(matrix, min(first + i, matrix.depth - 1));
    scales[i] = matrix.scales[scaleIndex(matrix, row, block)];
  }
}

constexpr size_t decodedRowsAhead = 8;

/// How far on lies the row to prefetch. Past the matrix may lie no page, and
/// each prefetch would search for it.
inline size_t bytesAhead(const Operand &matrix, size_t row, size_t rowBytes) {
  return row + decodedRowsAhead < matrix.rows ? decodedRowsAhead * rowBytes : 0;
}

template <typename F>
void lookUpRows(const Operand &matrix, Interval rows, Interval depths,
                Cell *cells, size_t stride) {
  auto table = Table<F, /*DividesByGain=*/false>::get();
  using Codes = decltype(table)::Codes;
  for (size_t row = rows.begin; row < rows.begin + rows.size;
       ++row, cells += stride) {
    const std::byte *source = matrix.data + row * matrix.depth + depths.begin;
    size_t ahead = bytesAhead(matrix, row, matrix.depth);
    for (size_t at = 0; at < depths.size; at += sizeof(Codes)) {
      prefetch(source + at, ahead);
      store(cells + at / 2,
            table.decode(loadUpTo<Codes>(source + at, depths.size - at)));
    }
  }
}

/// Turns `depths` of `rows` into cells, times their block scales if
/// `takesScales`. Each row is padded with zeros to a whole vector.
template <typename Arithmetic>
[[gnu::noinline]] void decodeRows(Operand matrix, Interval rows,
                                  Interval depths, bool takesScales,
                                  Cell *cells, size_t stride) {
  const ScaleLayout &layout = matrix.scaleLayout;
  size_t firstBlock = blockOf(matrix, depths.begin);
  takesScales &= hasBlocks(matrix);

  withFormat(matrix.format, [&]<typename F> {
    if constexpr (LooksUp<F, Arithmetic>)
      if (!takesScales)
        return lookUpRows<F>(matrix, rows, depths, cells, stride);
    constexpr size_t bytes = elementBytes<F>;
    size_t rowBytes = matrix.depth * bytes;
    for (size_t row = rows.begin; row < rows.begin + rows.size; ++row) {
      size_t index = scaleIndex(matrix, row, firstBlock);
      size_t blockEnd = (firstBlock + 1) * layout.blockDepth;
      prefetch(matrix.scales,
               (index + decodedRowsAhead * layout.rowStride) * sizeof(float));
      size_t ahead = bytesAhead(matrix, row, rowBytes);
#pragma nounroll
      for (size_t at = 0; at < depths.size; at += width) {
        size_t depth = depths.begin + at;
        const std::byte *source = matrix.data + row * rowBytes + depth * bytes;
        prefetch(source, ahead);
        Floats values = F::decode(
            loadUpTo<typename F::Codes>(source, (depths.size - at) * bytes));
        if (takesScales) {
          for (; blockEnd <= depth; blockEnd += layout.blockDepth)
            index += layout.blockStride;
          if (depth + width <= blockEnd) [[likely]] {
            values *= matrix.scales[index];
          } else {
            float scales[width];
            spreadScales(matrix, row, depth, scales);
            values *= load<Floats>(scales);
          }
        }
        Arithmetic::storeRow(cells + at / Arithmetic::cellDepth, values);
      }
      cells += stride;
    }
  });
}

/// The whole sums of a block.
struct Sums {
  /// Indexed by panel, then by row.
  const Floats *values;
  /// A float for each column. Times `correction`, it is what its sums lack.
  const std::byte *factors;
  float correction;
};

/// Scales, biases, rounds and stores the sums.
template <typename Result, size_t MaxPanels>
void storeRows(Product product, Interval rows, Interval columns, Sums sums) {
  using Codes = typename Result::Codes;
  constexpr size_t bytes = elementBytes<Result>;
  constexpr size_t rowsAhead = 2;
  size_t panelCount = divideUp(columns.size, width), n = product.rhs.rows;

  Floats factors[MaxPanels], scales[MaxPanels], biases[MaxPanels];
  for (size_t panel = 0; panel < panelCount; ++panel) {
    size_t first = columns.begin + panel * width;
    factors[panel] =
        load<Floats>(sums.factors + panel * sizeof(Floats)) * sums.correction;
    scales[panel] = PanelScales(product.rhs, first, 0).ofRow();
    biases[panel] =
        product.bias ? Result::decode(loadUpTo<Codes>(
                           product.bias + first * bytes, (n - first) * bytes))
                     : Floats(-0.0F);
  }

  for (size_t row = 0; row < rows.size; ++row) {
    float lhsScale = rowScale(product.lhs, rows.begin + row);
    std::byte *line = product.result + (rows.begin + row) * n * bytes;
    for (size_t panel = 0; panel < panelCount; ++panel) {
      const Floats *sum = sums.values + panel * rows.size + row;
      prefetch(sum, 2 * sizeof(Floats));
      Floats values = __builtin_elementwise_fma(
          *sum * factors[panel], lhsScale * scales[panel], biases[panel]);
      size_t first = columns.begin + panel * width;
      if (row + rowsAhead < rows.size)
        prefetch(line, (rowsAhead * n + first) * bytes);
      storeUpTo(line + first * bytes, Result::encode(values),
                (n - first) * bytes);
    }
  }
}

} // namespace fp8::rt::gemm::FP8_GEMM_VARIANT

#endif // FP8RT_CPU_GEMM_ROWS_H
