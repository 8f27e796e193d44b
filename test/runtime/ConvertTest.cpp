//===- ConvertTest.cpp - Conversions among wide floats --------------------===//

#include "Support.h"

#include "support/DType.h"

#include <cmath>
#include <limits>

namespace fp8::rt::test {
namespace {

using enum fb::DType;

template <typename To, typename From>
To converted(fb::DType toType, From value, fb::DType fromType) {
  To result;
  convert(reinterpret_cast<std::byte *>(&result), toType,
          reinterpret_cast<const std::byte *>(&value), fromType, 1);
  return result;
}

struct Format {
  fb::DType dtype;
  int fractionBits, bias;
  uint16_t infinity;

  /// By IEEE 754's formula, with infinity as the next power of two.
  double valueOf(uint16_t code) const {
    int exponent = code >> fractionBits,
        fraction = code & ((1 << fractionBits) - 1);
    return std::ldexp(fraction + (exponent ? 1 << fractionBits : 0),
                      std::max(exponent, 1) - bias - fractionBits);
  }
};

class Narrow : public testing::TestWithParam<Format> {
protected:
  template <typename T>
  uint16_t codeOf(T value) const {
    return converted<uint16_t>(format.dtype, value,
                               sizeof value == 4 ? F32 : F64);
  }

  /// Checks each code, and the values on and around the tie above it.
  template <typename T>
  void checkRounding() const {
    for (uint16_t code = 0; code < format.infinity; ++code) {
      auto exact = T(format.valueOf(code));
      auto tie = T((format.valueOf(code) + format.valueOf(code + 1)) / 2);
      ASSERT_EQ(codeOf(exact), code);
      ASSERT_EQ(codeOf(-exact), code | 0x8000);
      ASSERT_EQ(codeOf(std::nextafter(tie, T(0))), code);
      ASSERT_EQ(codeOf(tie), code + code % 2);
      ASSERT_EQ(codeOf(std::nextafter(tie, T(INFINITY))), code + 1);
    }
    EXPECT_EQ(codeOf(std::numeric_limits<T>::max()), format.infinity);
    EXPECT_EQ(codeOf(T(INFINITY)), format.infinity);
    EXPECT_EQ(codeOf(std::numeric_limits<T>::denorm_min()), 0);
    EXPECT_GT(codeOf(T(NAN)) & 0x7FFF, format.infinity);
  }

  const Format format = GetParam();
};

TEST_P(Narrow, RoundsF32ToNearestEven) { checkRounding<float>(); }

TEST_P(Narrow, RoundsF64OnlyOnce) { checkRounding<double>(); }

TEST_P(Narrow, KeepsANanWhosePayloadIsLow) {
  EXPECT_GT(codeOf(std::bit_cast<float>(0x7F800001)), format.infinity);
}

TEST_P(Narrow, WidensExactly) {
  auto widen = [&](uint16_t code) {
    return converted<double>(F64, code, format.dtype);
  };
  for (uint16_t code = 0; code < format.infinity; ++code) {
    ASSERT_EQ(widen(code), format.valueOf(code));
    ASSERT_EQ(widen(code | 0x8000), -format.valueOf(code));
  }
  EXPECT_EQ(widen(format.infinity), INFINITY);
  EXPECT_TRUE(std::isnan(widen(format.infinity + 1)));
}

INSTANTIATE_TEST_SUITE_P(Convert, Narrow,
                         testing::Values(Format{F16, 10, 15, 0x7C00},
                                         Format{BF16, 7, 127, 0x7F80}),
                         [](const auto &info) {
                           return nameOf(info.param.dtype);
                         });

} // namespace

} // namespace fp8::rt::test
