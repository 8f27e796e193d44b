//===- Formats.h - Floating-point formats narrower than f32 -----*- C++ -*-===//
//
// Written from the formats' definitions. It shares nothing with the compiler
// or the runtime, whose conversions it judges.
//
//===----------------------------------------------------------------------===//

#ifndef FP8SIM_SUPPORT_FORMATS_H
#define FP8SIM_SUPPORT_FORMATS_H

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace fp8::sim {

struct Format {
  int exponentBits;
  int mantissaBits;
  /// The code of the largest finite value.
  uint32_t largest;
  bool hasInfinity;

  constexpr uint32_t signBit() const {
    return 1u << (exponentBits + mantissaBits);
  }
  constexpr int minExponent() const { return 2 - (1 << (exponentBits - 1)); }
  /// The one NaN that a GPU produces.
  constexpr uint32_t nan() const { return signBit() - 1; }
};

inline constexpr Format e4m3{4, 3, 0x7e, false};
inline constexpr Format e5m2{5, 2, 0x7b, true};
inline constexpr Format f16{5, 10, 0x7bff, true};
inline constexpr Format bf16{8, 7, 0x7f7f, true};
inline constexpr Format tf32{8, 10, 0x3fbff, true};

inline double powerOfTwo(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

inline float decode(Format format, uint32_t code) {
  uint32_t magnitude = code & (format.signBit() - 1);
  float sign = code & format.signBit() ? -1 : 1;
  if (magnitude > format.largest)
    return format.hasInfinity && magnitude == format.largest + 1
               ? sign * INFINITY
               : std::bit_cast<float>(0x7fffffff);
  int binade = std::max<int>(magnitude >> format.mantissaBits, 1) - 1;
  uint32_t steps = magnitude - (binade << format.mantissaBits);
  return sign * steps *
         powerOfTwo(format.minExponent() + binade - format.mantissaBits);
}

enum class Overflow { ToInfinity, Saturate };

/// Rounds to nearest, ties to even.
inline uint32_t encode(Format format, double value,
                       Overflow overflow = Overflow::ToInfinity) {
  if (std::isnan(value))
    return format.nan();
  double magnitude = std::min(std::abs(value), 0x1p200);
  int exponent = std::max<int>((std::bit_cast<int64_t>(magnitude) >> 52) - 1023,
                               format.minExponent());
  // Codes count steps, so a carry out of the mantissa lands in the next binade.
  uint32_t steps =
      std::nearbyint(magnitude * powerOfTwo(format.mantissaBits - exponent));
  uint32_t code =
      ((exponent - format.minExponent()) << format.mantissaBits) + steps;
  uint32_t limit = format.largest + (overflow == Overflow::ToInfinity);
  return std::min(code, limit) | (std::signbit(value) ? format.signBit() : 0);
}

} // namespace fp8::sim

#endif // FP8SIM_SUPPORT_FORMATS_H
