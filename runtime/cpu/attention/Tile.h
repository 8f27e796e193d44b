//===- Tile.h - The inner loops of attention --------------------*- C++ -*-===//

#ifndef FP8RT_CPU_ATTENTION_TILE_H
#define FP8RT_CPU_ATTENTION_TILE_H

#include "cpu/gemm/Tile.h"

namespace fp8::rt::attention::FP8_GEMM_VARIANT {

using namespace gemm::FP8_GEMM_VARIANT;

/// The score of a key that a query does not see.
constexpr float hidden = -__builtin_inff();

/// What is taken off scores so that none of their exponentials exceeds 1.
inline float shiftFor(float maximum) { return maximum == hidden ? 0 : maximum; }

[[gnu::always_inline]] inline Floats fma(Floats a, Floats b, Floats c) {
  return __builtin_elementwise_fma(a, b, c);
}

/// Takes `b` where `a` is NaN.
[[gnu::always_inline]] inline Floats larger(Floats a, Floats b) {
  return a > b ? a : b;
}

[[gnu::always_inline]] inline Dwords laneNumbers() {
  Dwords lanes = 0;
#pragma unroll
  for (uint32_t lane = 0; lane < width; ++lane)
    lanes[lane] = lane;
  return lanes;
}

/// Combines the lanes, always in one order.
template <size_t Lanes, typename Combine>
[[gnu::always_inline]] inline float reduce(Vector<float, Lanes> lanes,
                                           Combine combine) {
  if constexpr (Lanes == 2)
    return combine(lanes.x, lanes.y);
  else
    return reduce<Lanes / 2>(combine(lanes.lo, lanes.hi), combine);
}

/// e^x within 3 ulps, for x <= 0 or NaN. It is 1 at 0, and 0 from -88 down.
[[gnu::always_inline]] inline Floats exponential(Floats x) {
  constexpr float log2e = 0x1.715476p0F;
  constexpr float ln2High = 0x1.62e4p-1F, ln2Low = 0x1.7f7d1cp-20F;
  // Adding this rounds to a whole number, whose low bits are then an exponent.
  constexpr float rounder = 0x1.8p23F + 127;

  x = larger(-88.0F, x);
  Floats rounded = fma(x, log2e, rounder), twos = rounded - rounder;
  Floats rest = fma(twos, -ln2Low, fma(twos, -ln2High, x));
  Floats series = 1.0F / 720;
  constexpr float terms[] = {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
#pragma unroll
  for (float term : terms)
    series = fma(series, rest, term);
  return series * bitCast<Floats>(bitCast<Dwords>(rounded) << 23);
}

/// Adds lhs[Rows, count] * panel[count] to `tile`, in order.
template <size_t Rows>
[[gnu::always_inline]] inline void
accumulate(Floats (&tile)[Rows], const float *lhs, size_t stride,
           const Floats *panel, size_t count) {
#pragma unroll 4
  for (size_t i = 0; i < count; ++i)
#pragma unroll
    for (size_t row = 0; row < Rows; ++row)
      tile[row] = fma(lhs[row * stride + i], panel[i], tile[row]);
}

/// Calls `body.operator()<F>()` for a format of 16 bits or more.
template <typename Body>
[[gnu::always_inline]] inline void withWideFormat(gemm::Format format,
                                                  Body body) {
  if (format == gemm::Format::F32)
    body.template operator()<F32>();
  else if (format == gemm::Format::F16)
    body.template operator()<F16>();
  else
    body.template operator()<BF16>();
}

/// Vector `index` of a row of `size` elements, padded with zeros.
template <typename F>
[[gnu::always_inline]] inline Floats loadVector(const std::byte *row,
                                                size_t size, size_t index) {
  using Codes = typename F::Codes;
  return F::decode(loadUpTo<Codes>(row + index * sizeof(Codes),
                                   (size - index * width) * elementBytes<F>));
}

/// The reverse, which rounds.
template <typename F>
[[gnu::always_inline]] inline void storeVector(std::byte *row, size_t size,
                                               size_t index, Floats vector) {
  storeUpTo(row + index * sizeof(typename F::Codes), F::encode(vector),
            (size - index * width) * elementBytes<F>);
}

} // namespace fp8::rt::attention::FP8_GEMM_VARIANT

#endif // FP8RT_CPU_ATTENTION_TILE_H
