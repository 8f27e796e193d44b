//===- Real.h - Scalar formulas that build ops ------------------*- C++ -*-===//

#ifndef FP8_LIB_AUTODIFF_REAL_H
#define FP8_LIB_AUTODIFF_REAL_H

#include "fp8/Dialect/Builders.h"

namespace mlir::fp8 {

/// A float in a body that is being written, with arithmetic that builds ops.
struct Real {
  operator Value() const { return value; }

  Real like(double number) const {
    return {b, arith::ConstantOp::create(
                   *b, b->getFloatAttr(value.getType(), number))};
  }
  Real to(Type type) const { return {b, convertFloat(*b, value, type)}; }

  template <typename Op>
  Real apply() const {
    return {b, Op::create(*b, value)};
  }
  template <typename Op>
  Real apply(Real other) const {
    return {b, Op::create(*b, value, other.value)};
  }
  Value is(arith::CmpFPredicate predicate, Real other) const {
    return arith::CmpFOp::create(*b, predicate, value, other.value);
  }
  Value equals(double number) const {
    return is(arith::CmpFPredicate::OEQ, like(number));
  }
  /// `other` where `condition` holds, and otherwise this.
  Real unless(Value condition, Real other) const {
    return {b, arith::SelectOp::create(*b, condition, other.value, value)};
  }
  Real unless(Value condition, double number) const {
    return unless(condition, like(number));
  }

  Real operator-() const { return apply<arith::NegFOp>(); }
  Real operator+(Real other) const { return apply<arith::AddFOp>(other); }
  Real operator-(Real other) const { return apply<arith::SubFOp>(other); }
  Real operator*(Real other) const { return apply<arith::MulFOp>(other); }
  Real operator/(Real other) const { return apply<arith::DivFOp>(other); }
  Real operator+(double number) const { return *this + like(number); }
  Real operator*(double number) const { return *this * like(number); }

  LocBuilder *b = nullptr;
  Value value;
};

} // namespace mlir::fp8

#endif // FP8_LIB_AUTODIFF_REAL_H
