//===- Arithmetic.cpp - The arithmetic that libdevice leaves --------------===//

#include "kernel/Intrinsics.h"
#include "kernel/Rounding.h"

namespace fp8::sim {

template <typename T>
static void addRounded(IntrinsicTable &table, const Modifiers &modifiers,
                       const char *type) {
  auto add = [&]<typename Function, typename... Ts>(const char *name,
                                                    Function function, Ts...) {
    table.add(name + modifiers.suffix + type, [=](Ts... operands) {
      return evaluate(modifiers, function, operands...);
    });
  };
  add("add", [](T a, T b) { return a + b; }, T(), T());
  add("sub", [](T a, T b) { return a - b; }, T(), T());
  add("mul", [](T a, T b) { return a * b; }, T(), T());
  add("div", [](T a, T b) { return a / b; }, T(), T());
  add("fma", [](T a, T b, T c) { return std::fma(a, b, c); }, T(), T(), T());
  add("rcp", [](T a) { return 1 / a; }, T());
  add("sqrt", [](T a) { return std::sqrt(a); }, T());
}

template <typename T>
static T flushed(T value, bool flushes) {
  return flushes && std::fpclassify(value) == FP_SUBNORMAL
             ? std::copysign(T(0), value)
             : value;
}

/// An approximation is the true value rounded toward zero. That is within the
/// hardware's error, yet shows where a correctly rounded result was needed.
static float approximate(double value, bool flushes) {
  float nearest = value;
  bool overshot = std::isfinite(nearest) && std::abs(nearest) > std::abs(value);
  return flushed(overshot ? std::nextafter(nearest, 0.0f) : nearest, flushes);
}

static void addApproximations(IntrinsicTable &table, bool flushes) {
  std::string ftz = flushes ? ".ftz" : "";
  auto add = [&](const char *name, double (*function)(double)) {
    for (const char *type : {".f", ".f32"})
      table.add(name + (".approx" + ftz) + type, [=](float x) {
        return approximate(function(flushed(x, flushes)), flushes);
      });
  };
  add("ex2", std::exp2);
  add("lg2", std::log2);
  add("sin", std::sin);
  add("cos", std::cos);
  add("tanh", std::tanh);
  add("sqrt", std::sqrt);
  add("rsqrt", [](double x) { return 1 / std::sqrt(x); });
  add("rcp", [](double x) { return 1 / x; });
  for (const std::string &name : {"div.approx" + ftz + ".f", "div.full" + ftz})
    table.add(name, [=](float a, float b) {
      return approximate(double{flushed(a, flushes)} / flushed(b, flushes),
                         flushes);
    });
  for (const char *type : {".d", ".f64"}) {
    table.add("rcp.approx" + ftz + type, [=](double x) {
      return flushed(1 / flushed(x, flushes), flushes);
    });
    table.add("rsqrt.approx" + ftz + type,
              [=](double x) { return 1 / std::sqrt(flushed(x, flushes)); });
  }
}

/// Takes the other operand over a NaN, and counts -0 as less than +0.
template <typename T>
static T minimum(T a, T b) {
  return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}

template <typename T>
static void addExact(IntrinsicTable &table, bool flushes, const char *type) {
  std::string suffix = (flushes ? ".ftz" : "") + std::string(type);
  auto add = [&](const char *name, T (*function)(T)) {
    table.add(name + suffix,
              [=](T x) { return function(flushed(x, flushes)); });
  };
  add("fabs", [](T x) { return std::abs(x); });
  add("floor", [](T x) { return std::floor(x); });
  add("ceil", [](T x) { return std::ceil(x); });
  add("trunc", [](T x) { return std::trunc(x); });
  add("round", [](T x) { return std::nearbyint(x); });
  add("saturate", [](T x) { return x > 0 ? std::min<T>(x, 1) : 0; });
  table.add("fmin" + suffix,
            [=](T a, T b) { return flushed(minimum(a, b), flushes); });
  table.add("fmax" + suffix,
            [=](T a, T b) { return flushed(-minimum(-a, -b), flushes); });
}

static uint32_t permuteBytes(uint64_t low, uint64_t high, uint32_t selectors) {
  uint32_t result = 0;
  for (int byte = 0; byte < 4; ++byte, selectors >>= 4) {
    uint8_t chosen = (high << 32 | low) >> (selectors & 7) * 8;
    if (selectors & 8)
      chosen = chosen & 0x80 ? 0xff : 0;
    result |= uint32_t{chosen} << byte * 8;
  }
  return result;
}

static void addIntegers(IntrinsicTable &table) {
  table.add("prmt", [](uint32_t low, uint32_t high, uint32_t selectors) {
    return permuteBytes(low, high, selectors);
  });
  table.add("mulhi.i",
            [](int32_t a, int32_t b) { return int64_t{a} * b >> 32; });
  table.add("mulhi.ui",
            [](uint32_t a, uint32_t b) { return uint64_t{a} * b >> 32; });
  table.add("mulhi.ll",
            [](int64_t a, int64_t b) { return __int128{a} * b >> 64; });
  table.add("mulhi.ull",
            [](uint64_t a, uint64_t b) { return Bits{a} * b >> 64; });

  // libdevice's inline PTX, for reducing large arguments of sin and cos.
  table.add(
      "mad.lo.cc.u32 madc.hi.u32",
      [](uint32_t a, uint32_t b, uint32_t c) { return uint64_t{a} * b + c; });
  table.add("mul.lo.u32 mul.hi.u32 mad.lo.cc.u32 madc.hi.u32 mad.lo.cc.u32 "
            "madc.hi.cc.u32 madc.hi.u32 mad.lo.cc.u32 addc.u32",
            [](uint64_t a, uint64_t b) { return Bits{a} * b; });
  table.add("mad.lo.cc.u32 madc.hi.cc.u32 madc.hi.u32 mad.lo.cc.u32 "
            "madc.hi.cc.u32 madc.hi.u32 mad.lo.cc.u32 madc.lo.cc.u32 addc.u32",
            [](uint64_t a, uint64_t b, uint64_t c) { return Bits{a} * b + c; });
  table.add("add.cc.u32 addc.cc.u32 addc.cc.u32 addc.u32",
            [](Bits aLow, Bits aHigh, Bits bLow, Bits bHigh) {
              return (aHigh << 64 | aLow) + (bHigh << 64 | bLow);
            });
  table.add("sub.cc.u32 subc.cc.u32 subc.cc.u32 subc.u32",
            [](Bits aLow, Bits aHigh, Bits bLow, Bits bHigh) {
              return (aHigh << 64 | aLow) - (bHigh << 64 | bLow);
            });
}

void addArithmeticIntrinsics(IntrinsicTable &table) {
  // Most intrinsics call f32 `.f`; inline PTX and the newer ones say `.f32`.
  for (const Modifiers &modifiers : allModifiers()) {
    for (const char *type : {".f", ".f32"})
      addRounded<float>(table, modifiers, type);
    for (const char *type : {".d", ".f64"})
      addRounded<double>(table, modifiers, type);
  }
  for (bool flushes : {false, true}) {
    addApproximations(table, flushes);
    for (const char *type : {".f", ".f32"})
      addExact<float>(table, flushes, type);
    for (const char *type : {".d", ".f64"})
      addExact<double>(table, flushes, type);
  }
  table.add("sqrt.f", [](float x) { return std::sqrt(x); });
  addIntegers(table);
}

} // namespace fp8::sim
