//===- Pack.h - From rows to panels -----------------------------*- C++ -*-===//
//
// A panel is `width` rows, transposed in units of one or two elements. With
// rows a, b, ... and fp8 codes, it reads
//   a0 a1 b0 b1 ...   a2 a3 b2 b3 ...
// so that one load gives two depths of every row, and sums stay in their lanes.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_CPU_GEMM_PACK_H
#define FP8RT_CPU_GEMM_PACK_H

#include "cpu/gemm/Decode.h"

#include <immintrin.h>

namespace fp8::rt::gemm::FP8_GEMM_VARIANT {

/// Transposes one slice of each of a panel's rows. Each half of a register
/// works on a square of its own, which log2(side) perfect shuffles transpose.
template <typename Unit>
[[gnu::always_inline]] inline void
transposeSlice(const std::byte *from, size_t stride, std::byte *to) {
  constexpr size_t side = sliceBytes / sizeof(Unit);
  struct Squares {
    __m256i lines[side];
  };

  for (size_t first = 0; first < width; first += 2 * side) {
    Squares squares;
    for (size_t i = 0; i < side; ++i)
      squares.lines[i] =
          _mm256_setr_m128i(load<__m128i>(from + (first + i) * stride),
                            load<__m128i>(from + (first + side + i) * stride));
#pragma unroll
    for (size_t done = 1; done < side; done *= 2) {
      Squares old = squares;
      for (size_t i = 0; i < side / 2; ++i) {
        __m256i a = old.lines[i], b = old.lines[i + side / 2];
        if constexpr (sizeof(Unit) == 2) {
          squares.lines[2 * i] = _mm256_unpacklo_epi16(a, b);
          squares.lines[2 * i + 1] = _mm256_unpackhi_epi16(a, b);
        } else {
          squares.lines[2 * i] = _mm256_unpacklo_epi32(a, b);
          squares.lines[2 * i + 1] = _mm256_unpackhi_epi32(a, b);
        }
      }
    }
    for (size_t i = 0; i < side; ++i)
      store(to + (i * width + first) * sizeof(Unit), squares.lines[i]);
  }
}

/// Transposes `bytes` of `rows` rows, padding both with zeros.
template <typename Unit>
[[gnu::noinline]] void transpose(const std::byte *from, size_t stride,
                                 size_t rows, size_t bytes, std::byte *panel) {
  size_t offset = 0;
  if (rows == width)
    for (; offset + sliceBytes <= bytes; offset += sliceBytes)
      transposeSlice<Unit>(from + offset, stride, panel + offset * width);

  for (; offset < bytes; offset += sliceBytes) {
    std::byte padded[width * sliceBytes] = {};
#pragma nounroll
    for (size_t row = 0; row < rows; ++row)
      store(padded + row * sliceBytes,
            loadUpTo<__m128i>(from + row * stride + offset, bytes - offset));
    transposeSlice<Unit>(padded, sliceBytes, panel + offset * width);
  }
}

/// Packs `depths` of the panel that starts at `firstRow`, and returns the
/// factor of each row.
template <typename F>
[[gnu::noinline]] Floats packPanel(const Operand &matrix, size_t firstRow,
                                   Interval depths, std::byte *panel) {
  size_t stride = matrix.depth * elementBytes<F>;
  transpose<typename F::Unit>(
      matrix.data + firstRow * stride + depths.begin * elementBytes<F>, stride,
      min(width, matrix.rows - firstRow), depths.size * elementBytes<F>, panel);

  SignedWords hasNan = 0;
  if constexpr (HidesNans<F>)
    for (size_t step = 0; step < divideUp(depths.size, 2); ++step) {
      auto pairs = load<Words>(panel + step * stepBytes<F>);
      hasNan |= F::isNan(pairs << 8) | F::isNan(pairs);
    }
  return bitCast<Floats>(bitCast<uint32_t>(F::gain) | convert<Dwords>(hasNan));
}

} // namespace fp8::rt::gemm::FP8_GEMM_VARIANT

#endif // FP8RT_CPU_GEMM_PACK_H
