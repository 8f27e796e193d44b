//===- Derivatives.h - The chain rule for scalar ops ------------*- C++ -*-===//

#ifndef FP8_LIB_AUTODIFF_DERIVATIVES_H
#define FP8_LIB_AUTODIFF_DERIVATIVES_H

#include "fp8/Dialect/Builders.h"

namespace mlir::fp8 {

/// A float in a body that is being written, with arithmetic that builds ops.
struct Real {
  Real like(double number) const;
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

/// Whether the result of `op` is a float that varies smoothly with an operand.
bool passesGradient(Operation *op);

/// Whether `op` gives each element's gradient to one operand, and 0 to others.
bool isChoice(Operation *op);

/// The gradient of `operand`, given that of its op's result, which is null for
/// an op that is unknown. `forward` gives a value as the forward pass had it.
/// Arithmetic is in `wide`; what needs none keeps the type of `g`.
///
/// A gradient of 0 stays 0 through a function of the math dialect, even where
/// its slope is not finite: that is how a sigmoid saturates. With `isChosen`,
/// which says that `g` has passed a choice, that holds for all ops.
Real applyChainRule(OpOperand &operand, Real g, bool isChosen, Type wide,
                    function_ref<Value(Value)> forward);

} // namespace mlir::fp8

#endif // FP8_LIB_AUTODIFF_DERIVATIVES_H
