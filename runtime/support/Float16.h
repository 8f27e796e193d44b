//===- Float16.h - f16 and bf16 on any host ---------------------*- C++ -*-===//
//
// Conversions round to nearest even and keep NaN. They are plain integer code,
// so that loops over them vectorize without any instruction set extension.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_SUPPORT_FLOAT16_H
#define FP8RT_SUPPORT_FLOAT16_H

#include <bit>
#include <cmath>
#include <cstdint>

namespace fp8::rt {

/// Narrows to f32 with an inexact result made odd. Rounding that again to a
/// narrower type equals rounding `value` directly.
inline float roundToOdd(double value) {
  auto nearest = float(value);
  if (nearest == value || std::isnan(value))
    return nearest;
  auto bits = std::bit_cast<uint32_t>(nearest);
  bits -= std::abs(nearest) > std::abs(value);
  return std::bit_cast<float>(bits | 1);
}

/// Drops the low `count` bits, rounding to nearest even.
constexpr uint32_t roundOff(uint32_t bits, unsigned count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(double value) : BFloat16(roundToOdd(value)) {}
  explicit BFloat16(float value) {
    auto wide = std::bit_cast<uint32_t>(value);
    bits = std::isnan(value) ? wide >> 16 | 0x40 : roundOff(wide, 16);
  }

  explicit operator float() const {
    return std::bit_cast<float>(uint32_t(bits) << 16);
  }
};

struct Float16 {
  /// The difference of the exponent biases, in the place of f32's exponent.
  static constexpr uint32_t rebias = (127 - 15) << 23;

  uint16_t bits;

  Float16() = default;
  explicit Float16(double value) : Float16(roundToOdd(value)) {}
  explicit Float16(float value) {
    float size = std::abs(value);
    // Floats from 0.5 up are as far apart as f16's subnormals, so the sum
    // rounds.
    uint32_t subnormal =
        std::bit_cast<uint32_t>(size + 0.5F) - std::bit_cast<uint32_t>(0.5F);
    uint32_t normal = roundOff(std::bit_cast<uint32_t>(size) - rebias, 13);
    uint32_t special = std::isnan(value) ? 0x7E00 : 0x7C00;
    uint32_t code = size < 0x1p-14F  ? subnormal
                    : size < 0x1p16F ? normal
                                     : special;
    bits = code | (std::bit_cast<uint32_t>(value) >> 16 & 0x8000);
  }

  explicit operator float() const {
    int32_t code = bits & 0x7FFF;
    auto subnormal = std::bit_cast<uint32_t>(float(code) * 0x1p-24F);
    uint32_t normal = (code << 13) + (code < 0x7C00 ? rebias : 2 * rebias);
    uint32_t sign = uint32_t(bits & 0x8000) << 16;
    return std::bit_cast<float>(sign | (code < 0x400 ? subnormal : normal));
  }
};

} // namespace fp8::rt

#endif // FP8RT_SUPPORT_FLOAT16_H
