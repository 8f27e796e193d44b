//===- Tile.h - The inner loops ---------------------------------*- C++ -*-===//
//
// A tile of sums stays in registers while the loop runs along the depth. Every
// sum is one chain in order of depth, so the way that a product is cut into
// blocks and tiles never changes a bit of the result.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_CPU_GEMM_TILE_H
#define FP8RT_CPU_GEMM_TILE_H

#include "cpu/gemm/Table.h"

#include <immintrin.h>

namespace fp8::rt::gemm::FP8_GEMM_VARIANT {

/// Sums take 12 of AVX2's 16 registers, or 24 of AVX-512's 32.
constexpr size_t tileRows = FP8_GEMM_REGISTER_BYTES == 32 ? 6 : 12;

/// The 32 bits of an operand that one lane multiplies at once. An arithmetic
/// says how many depths that is, and how decoded values become cells.
using Cell = float;

struct Fma {
  static constexpr size_t cellDepth = 1;

  static void storeRow(Cell *to, Floats values) { store(to, values); }
  static void storeStep(Floats *to, Step step) {
    to[0] = step.even;
    to[1] = step.odd;
  }
  static Floats accumulate(Floats sums, Cell lhs, Floats rhs) {
    return __builtin_elementwise_fma(Floats(lhs), rhs, sums);
  }
};

#if FP8_GEMM_BF16_DOT
/// For values that bf16 holds exactly. The instruction takes whatever is below
/// 2^-126 for zero, which no fp8 value or product of two is.
struct Bf16Dot {
  static constexpr size_t cellDepth = 2;

  static void storeRow(Cell *to, Floats values) {
    store(to, convert<Words>(bitCast<Dwords>(values) >> 16));
  }
  static void storeStep(Floats *to, Step step) {
    *to = bitCast<Floats>(bitCast<Dwords>(step.even) >> 16 |
                          (bitCast<Dwords>(step.odd) & 0xFFFF0000));
  }
  static Floats accumulate(Floats sums, Cell lhs, Floats rhs) {
    auto pair = bitCast<__m512bh>(Floats(lhs).lo);
    sums.lo = _mm512_dpbf16_ps(sums.lo, bitCast<__m512bh>(rhs.lo), pair);
    sums.hi = _mm512_dpbf16_ps(sums.hi, bitCast<__m512bh>(rhs.hi), pair);
    return sums;
  }
};
#endif

template <typename F>
void lookUpPanel(const std::byte *codes, size_t steps, Floats *panel) {
  auto table = Table<F, /*DividesByGain=*/true>::get();
  using Codes = decltype(table)::Codes;
  for (size_t first = 0; first < steps; first += sliceSteps<F>)
#pragma unroll
    for (size_t i = 0; i < sliceSteps<F>; ++i)
      panel[first + i] =
          table.decode(load<Codes>(codes + (first + i) * sizeof(Codes)));
}

/// Turns `steps` steps of packed codes into cells.
template <typename F, typename Arithmetic>
[[gnu::noinline]] void decodePanel(const std::byte *codes, size_t steps,
                                   Floats *panel) {
  if constexpr (LooksUp<F, Arithmetic>)
    return lookUpPanel<F>(codes, steps, panel);
  for (size_t first = 0; first < steps; first += sliceSteps<F>) {
    Staged<F> staged[sliceSteps<F>];
#pragma unroll
    for (size_t i = 0; i < sliceSteps<F>; ++i)
      staged[i].start(codes + (first + i) * stepBytes<F>);
#pragma unroll
    for (size_t i = 0; i < sliceSteps<F>; ++i)
      Arithmetic::storeStep(panel + (first + i) * (2 / Arithmetic::cellDepth),
                            staged[i].finish());
  }
}

/// Memory for a tile to prefetch as it works: a byte for each panel element
/// that it uses. The lines form `width` rows, and are taken column by column.
struct Lookahead {
  const void *start;
  size_t rowStride = cacheLine, columnStride = width * cacheLine;

  void fetch(size_t line) const {
    prefetch(start, line % width * rowStride + line / width * columnStride);
  }
};

/// Adds the product of `Rows` decoded rows and a decoded panel to `sums`, or
/// overwrites them unless `resume` is set. Both operands are padded with zeros
/// to whole slices.
template <typename Arithmetic, size_t Rows, size_t LhsStride>
[[gnu::noinline]] void multiplyTile(const Cell *lhs, const Floats *panel,
                                    size_t cells, Lookahead lookahead,
                                    bool resume, Floats *sums) {
  constexpr size_t unroll = sliceBytes / sizeof(Cell);
  constexpr size_t lines = unroll * Arithmetic::cellDepth * width / cacheLine;

  Floats tile[Rows];
#pragma unroll
  for (size_t row = 0; row < Rows; ++row) {
    tile[row] = resume ? sums[row] : 0;
    for (size_t byte = 0; byte < sizeof(Floats); byte += cacheLine)
      prefetch(sums + Rows, row * sizeof(Floats) + byte);
  }

  for (size_t round = 0; round * unroll < cells; ++round) {
    for (size_t line = 0; line < lines; ++line)
      lookahead.fetch(round * lines + line);
#pragma unroll
    for (size_t i = 0; i < unroll * Rows; ++i) {
      size_t cell = round * unroll + i / Rows, row = i % Rows;
      tile[row] = Arithmetic::accumulate(tile[row], lhs[row * LhsStride + cell],
                                         panel[cell]);
    }
  }

#pragma unroll
  for (size_t row = 0; row < Rows; ++row)
    sums[row] = tile[row];
}

/// Has the sums computed by this point. The compiler would put them off, and
/// spill their operands meanwhile.
template <typename Lanes>
[[gnu::always_inline]] inline Lanes settled(Lanes sums) {
  if constexpr (sizeof sums <= nativeBytes) {
    asm volatile("" : "+v"(sums));
  } else {
    sums.lo = settled(sums.lo);
    sums.hi = settled(sums.hi);
  }
  return sums;
}

} // namespace fp8::rt::gemm::FP8_GEMM_VARIANT

#endif // FP8RT_CPU_GEMM_TILE_H
