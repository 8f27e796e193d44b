//===- Float8.cpp - Float8 conversion by integer arithmetic ---------------===//
//
// No step makes or needs a subnormal f32, so neither the speed nor the result
// depends on how the host program has set the CPU to treat them.
//
//===----------------------------------------------------------------------===//

#include "Codegen/Float8.h"

#include <bit>

namespace mlir::fp8 {
namespace {

constexpr int kF32Mantissa = 23, kF32Bias = 127;
constexpr uint32_t kF32Infinity = 0x7F800000, kF32NaN = 0x7FC00000;

struct Format {
  explicit Format(FloatType type)
      : mantissa(type.getFPMantissaWidth() - 1),
        minExponent(APFloat::semanticsMinExponent(type.getFloatSemantics())),
        isFnuz(isa<Float8E4M3FNUZType, Float8E5M2FNUZType>(type)) {}

  /// How far a code's fields lie below those of an f32.
  int getShift() const { return kF32Mantissa - mantissa; }
  /// What the two exponent biases differ by, in an f32's exponent field.
  uint32_t getRebias() const {
    return (kF32Bias - 1 + minExponent) << kF32Mantissa;
  }

  int mantissa, minExponent;
  bool isFnuz;
};

/// Arithmetic on i32 values of one shape.
class Words {
public:
  Words(LocBuilder &b, Value like) : b(b), like(like) {}

  Value operator()(uint32_t bits) {
    return createSplat(b, like,
                       b.getI32IntegerAttr(static_cast<int32_t>(bits)));
  }
  Value operator()(Value value) { return value; }

  template <typename Op, typename Rhs>
  Value apply(Value lhs, Rhs rhs) {
    return Op::create(b, lhs, (*this)(rhs));
  }
  /// All words here are non-negative, and signed comparisons are the quicker.
  template <typename Then>
  Value where(Value word, arith::CmpIPredicate predicate, uint32_t bound,
              Then then, Value otherwise) {
    return arith::SelectOp::create(
        b, arith::CmpIOp::create(b, predicate, word, (*this)(bound)),
        (*this)(then), otherwise);
  }
  Value fromFloat(Value value) {
    return arith::BitcastOp::create(b, withElements(like, b.getI32Type()),
                                    value);
  }
  Value toFloat(Value bits) {
    return arith::BitcastOp::create(b, withElements(like, b.getF32Type()),
                                    bits);
  }

private:
  LocBuilder &b;
  Value like;
};

uint32_t getPowerOfTwoBits(int exponent) {
  return (kF32Bias + exponent) << kF32Mantissa;
}

} // namespace

using namespace arith;
using enum CmpIPredicate;

Value encodeInSoftware(LocBuilder &b, Value values, FloatType type) {
  Format format(type);
  Words w(b, values);
  Value bits = w.fromFloat(values);
  Value magnitude = w.apply<AndIOp>(bits, 0x7FFFFFFFU);
  Value clamped = w.apply<MinSIOp>(
      magnitude, std::bit_cast<uint32_t>(getLargestValue(type)));

  // Adding just under half a step, and the last bit kept, rounds ties to even.
  uint32_t shift = format.getShift();
  Value lastKept = w.apply<AndIOp>(w.apply<ShRUIOp>(clamped, shift), 1U);
  Value normal =
      w.apply<AddIOp>(clamped, (1U << (shift - 1)) - 1 - format.getRebias());
  normal = w.apply<ShRUIOp>(w.apply<AddIOp>(normal, lastKept), shift);

  // Adding a float whose last bit is worth one subnormal step rounds to those.
  uint32_t anchor = getPowerOfTwoBits(format.minExponent + format.getShift());
  Value subnormal = w.apply<SubIOp>(
      w.fromFloat(w.apply<AddFOp>(w.toFloat(clamped), w.toFloat(w(anchor)))),
      anchor);
  Value code = w.where(clamped, slt, getPowerOfTwoBits(format.minExponent),
                       subnormal, normal);

  Value sign = w.apply<AndIOp>(w.apply<ShRUIOp>(bits, 24U), 0x80U);
  if (format.isFnuz)
    sign = w.where(code, eq, 0, 0U, sign);
  code = w.where(magnitude, sgt, kF32Infinity, format.isFnuz ? 0x80U : 0x7FU,
                 w.apply<OrIOp>(code, sign));
  return TruncIOp::create(b, withElements(values, b.getI8Type()), code);
}

Value decodeInSoftware(LocBuilder &b, Value codes, FloatType type) {
  Words w(b, codes);
  Value code = ExtUIOp::create(b, withElements(codes, b.getI32Type()), codes);
  Format format(type);
  Value magnitude = w.apply<AndIOp>(code, 0x7FU);
  Value normal =
      w.apply<AddIOp>(w.apply<ShLIOp>(magnitude, uint32_t(format.getShift())),
                      format.getRebias());
  Value steps =
      SIToFPOp::create(b, withElements(codes, b.getF32Type()), magnitude);
  Value step =
      w.toFloat(w(getPowerOfTwoBits(format.minExponent - format.mantissa)));
  Value bits = w.where(magnitude, slt, 1U << format.mantissa,
                       w.fromFloat(w.apply<MulFOp>(steps, step)), normal);

  if (format.isFnuz) {
    bits = w.where(code, eq, 0x80, kF32NaN, bits);
  } else if (isa<Float8E5M2Type>(type)) {
    bits = w.where(magnitude, eq, 0x7C, kF32Infinity, bits);
    bits = w.where(magnitude, sgt, 0x7C, kF32NaN, bits);
  } else {
    bits = w.where(magnitude, eq, 0x7F, kF32NaN, bits);
  }
  return w.toFloat(
      w.apply<OrIOp>(bits, w.apply<ShLIOp>(w.apply<AndIOp>(code, 0x80U), 24U)));
}

} // namespace mlir::fp8
