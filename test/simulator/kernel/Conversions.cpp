//===- Conversions.cpp - PTX's cvt ----------------------------------------===//

#include "kernel/Intrinsics.h"
#include "kernel/Rounding.h"
#include "support/Formats.h"

#include <limits>

namespace fp8::sim {

/// In every pair, the first operand goes to the upper half.
static void addFp8(IntrinsicTable &table, const std::string &pair, Format fp8) {
  auto narrow = [fp8](float upper, float lower) {
    return encode(fp8, upper, Overflow::Saturate) << 8 |
           encode(fp8, lower, Overflow::Saturate);
  };
  table.add("ff.to." + pair + ".rn", narrow);
  table.add("f16x2.to." + pair + ".rn", [narrow](uint32_t halves) {
    return narrow(decode(f16, halves >> 16), decode(f16, halves & 0xffff));
  });
  table.add(pair + ".to.f16x2.rn", [fp8](uint16_t codes) {
    return encode(f16, decode(fp8, codes >> 8)) << 16 |
           encode(f16, decode(fp8, codes & 0xff));
  });
}

static void addHalf(IntrinsicTable &table, const std::string &name,
                    Format half) {
  for (auto [suffix, overflow] : {std::pair{".rn", Overflow::ToInfinity},
                                  {".rn.satfinite", Overflow::Saturate}}) {
    table.add("f2" + name + suffix,
              [=](float value) { return encode(half, value, overflow); });
    table.add("ff2" + name + "x2" + suffix, [=](float upper, float lower) {
      return encode(half, upper, overflow) << 16 |
             encode(half, lower, overflow);
    });
  }
  table.add("cvt.rn." + name + ".f64",
            [=](double value) { return encode(half, value); });
}

/// Saturates. NaN gives 0 in a 32-bit result from f32, and else the top bit.
template <typename Integer, typename Float>
static Integer toInteger(Float whole) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(whole))
    return sizeof(Float) == 4 && sizeof(Integer) == 4
               ? 0
               : uint64_t{1} << (8 * sizeof(Integer) - 1);
  if (whole >= static_cast<Float>(Limits::max()))
    return Limits::max();
  return std::max<Float>(whole, Limits::min());
}

template <typename Float, typename Integer>
static void addInteger(IntrinsicTable &table, const Modifiers &modifiers,
                       const std::string &floatName,
                       const std::string &integerName) {
  table.add(floatName + "2" + integerName + modifiers.suffix, [=](Float value) {
    return toInteger<Integer>(
        evaluate(modifiers, [](Float x) { return std::rint(x); }, value));
  });
  table.add(
      integerName + "2" + floatName + modifiers.suffix, [=](Integer value) {
        return evaluate(
            modifiers, [](Integer x) { return static_cast<Float>(x); }, value);
      });
}

template <typename Float>
static void addIntegers(IntrinsicTable &table, const Modifiers &modifiers,
                        const std::string &floatName) {
  addInteger<Float, int32_t>(table, modifiers, floatName, "i");
  addInteger<Float, uint32_t>(table, modifiers, floatName, "ui");
  addInteger<Float, int64_t>(table, modifiers, floatName, "ll");
  addInteger<Float, uint64_t>(table, modifiers, floatName, "ull");
}

void addConversionIntrinsics(IntrinsicTable &table) {
  addFp8(table, "e4m3x2", e4m3);
  addFp8(table, "e5m2x2", e5m2);
  addHalf(table, "f16", f16);
  addHalf(table, "bf16", bf16);
  for (const Modifiers &modifiers : allModifiers()) {
    addIntegers<float>(table, modifiers, "f");
    addIntegers<double>(table, modifiers, "d");
    table.add("d2f" + modifiers.suffix, [=](double value) {
      return evaluate(
          modifiers, [](double x) { return static_cast<float>(x); }, value);
    });
  }
  table.add("d2i.lo", [](uint64_t bits) { return bits; });
  table.add("d2i.hi", [](uint64_t bits) { return bits >> 32; });
  table.add("lohi.i2d",
            [](uint64_t low, uint64_t high) { return high << 32 | low; });
}

} // namespace fp8::sim
