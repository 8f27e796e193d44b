//===- Float8.h - e4m3 and e5m2 on any host ---------------------*- C++ -*-===//
//
// Conversions saturate, round to nearest even and keep NaN, as `fp8.cast` does.
// Like those of Float16.h, loops over them vectorize.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_SUPPORT_FLOAT8_H
#define FP8RT_SUPPORT_FLOAT8_H

#include "support/Float16.h"

#include <algorithm>

namespace fp8::rt {

/// `Largest` is the code of the largest finite value.
template <int Mantissa, int Bias, int Largest>
struct Float8 {
  /// How far a code's fields lie below those of an f32.
  static constexpr int shift = 23 - Mantissa;
  static constexpr int32_t rebias = (127 - Bias) << 23;
  static constexpr int32_t leastNormal = rebias + (1 << 23);
  static constexpr int32_t infinity = 0x7F800000, nan = 0x7FC00000;
  /// A float whose last bit is worth one subnormal step.
  static constexpr auto anchor =
      std::bit_cast<float>(leastNormal + (shift << 23));

  uint8_t bits;

  Float8() = default;
  explicit Float8(float value) {
    auto wide = std::bit_cast<int32_t>(value);
    int32_t magnitude = wide & 0x7FFFFFFF;
    int32_t clamped = std::min(magnitude, (Largest << shift) + rebias);
    int32_t subnormal =
        std::bit_cast<int32_t>(std::bit_cast<float>(clamped) + anchor) -
        std::bit_cast<int32_t>(anchor);
    int32_t normal = roundOff(clamped - rebias, shift);
    int32_t code = clamped < leastNormal ? subnormal : normal;
    bits = magnitude > infinity ? 0x7F : code | (wide >> 24 & 0x80);
  }

  /// For the codes that the conversion above gives, which are never infinite.
  explicit operator float() const {
    constexpr float step = anchor * 0x1p-23F;
    int32_t code = bits & 0x7F;
    int32_t magnitude = code < 1 << Mantissa
                            ? std::bit_cast<int32_t>(float(code) * step)
                        : code > Largest ? nan
                                         : (code << shift) + rebias;
    return std::bit_cast<float>(magnitude | uint32_t(bits & 0x80) << 24);
  }
};

using E4M3 = Float8<3, 7, 0x7E>;
using E5M2 = Float8<2, 15, 0x7B>;

} // namespace fp8::rt

#endif // FP8RT_SUPPORT_FLOAT8_H
