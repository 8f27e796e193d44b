//===- Derivatives.cpp - The chain rule for scalar ops --------------------===//
//
// Where a function has no slope, the conventions are PyTorch's.
//
//===----------------------------------------------------------------------===//

#include "Autodiff/Derivatives.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

namespace mlir::fp8 {

bool passesGradient(Operation *op) {
  return op->getNumResults() == 1 &&
         isa<FloatType>(op->getResult(0).getType()) &&
         !isa<math::FloorOp, math::CeilOp, math::TruncOp, math::RoundOp,
              math::RoundEvenOp, arith::BitcastOp>(op);
}

static bool isMaximum(Operation *op) {
  return isa<arith::MaximumFOp, arith::MaxNumFOp>(op);
}

bool isChoice(Operation *op) {
  return isMaximum(op) ||
         isa<arith::SelectOp, arith::MinimumFOp, arith::MinNumFOp>(op);
}

namespace {

using Predicate = arith::CmpFPredicate;
using namespace std::numbers;

/// One operand of one op. Forward values are asked for only when they are used.
class ChainRule {
public:
  ChainRule(OpOperand &operand, Real g, Type wide,
            function_ref<Value(Value)> forward)
      : op(operand.getOwner()), index(operand.getOperandNumber()), g(g),
        wide(wide), forward(forward) {}

  /// Null unless the op only copies, adds or selects.
  Real route() const {
    if (isa<arith::AddFOp, arith::ExtFOp, arith::TruncFOp, NarrowOp>(op) ||
        (isa<math::FmaOp>(op) && index == 2))
      return g;
    if (isa<arith::SubFOp>(op))
      return index == 0 ? g : -g;
    if (isa<arith::NegFOp>(op))
      return -g;
    if (auto select = dyn_cast<arith::SelectOp>(op)) {
      Value condition = forward(select.getCondition());
      return index == 1 ? g.like(0).unless(condition, g)
                        : g.unless(condition, 0);
    }
    return {};
  }

  Real multiply() {
    g = g.to(wide);
    if (isChoice(op))
      return deriveExtreme();
    return op->getNumOperands() == 1 ? deriveUnary() : deriveBinary();
  }

private:
  Real get(Value value) const { return Real{g.b, forward(value)}.to(wide); }
  Real x() const { return get(op->getOperand(index)); }
  Real other() const { return get(op->getOperand(1 - index)); }
  Real y() const { return get(op->getResult(0)); }

  /// `offset` + `sign` x².
  Real square(double sign, double offset) const {
    Real value = x();
    return value * value * sign + offset;
  }

  static Real getSign(Real value) {
    Real zero = value.like(0);
    Real positive = zero.unless(value.is(Predicate::OGT, zero), 1);
    return positive.unless(value.is(Predicate::OLT, zero), -1);
  }

  /// Equal operands share the gradient; but against a constant, as in a ReLU,
  /// the operand gets none.
  Real deriveExtreme() const {
    Real own = x(), rival = other();
    Real low = isMaximum(op) ? own : rival, high = isMaximum(op) ? rival : own;
    bool isBound = matchPattern(op->getOperand(1 - index), m_Constant());
    Real share = g;
    if (!isBound)
      share = g.unless(own.is(Predicate::OEQ, rival), g * 0.5);
    if (isa<arith::MaxNumFOp, arith::MinNumFOp>(op))
      share = share.unless(own.is(Predicate::UNO, own), 0);
    return share.unless(low.is(isBound ? Predicate::OLE : Predicate::OLT, high),
                        0);
  }

  Real deriveUnary() const {
    using namespace math;
    auto bell = [&] { return square(-1, 0).apply<ExpOp>() * (2 * inv_sqrtpi); };
    return TypeSwitch<Operation *, Real>(op)
        .Case([&](AbsFOp) { return g * getSign(x()); })
        .Case([&](ExpOp) { return g * y(); })
        .Case([&](Exp2Op) { return g * (y() * ln2); })
        .Case([&](ExpM1Op) { return g * (y() + 1); })
        .Case([&](LogOp) { return g / x(); })
        .Case([&](Log2Op) { return g / (x() * ln2); })
        .Case([&](Log10Op) { return g / (x() * ln10); })
        .Case([&](Log1pOp) { return g / (x() + 1); })
        .Case([&](SqrtOp) { return g / (y() * 2); })
        .Case([&](RsqrtOp) {
          Real root = y();
          return g * (root * root * root * -0.5);
        })
        .Case([&](CbrtOp) {
          Real root = y();
          return g / (root * root * 3);
        })
        .Case([&](ErfOp) { return g * bell(); })
        .Case([&](ErfcOp) { return g * -bell(); })
        .Case([&](SinOp) { return g * x().apply<CosOp>(); })
        .Case([&](CosOp) { return g * -x().apply<SinOp>(); })
        .Case([&](SinhOp) { return g * x().apply<CoshOp>(); })
        .Case([&](CoshOp) { return g * x().apply<SinhOp>(); })
        .Case<TanOp, TanhOp>([&](Operation *) {
          Real tangent = y(), squared = tangent * tangent;
          return g * ((isa<TanOp>(op) ? squared : -squared) + 1);
        })
        .Case([&](AsinOp) { return g * square(-1, 1).apply<RsqrtOp>(); })
        .Case([&](AcosOp) { return g * -square(-1, 1).apply<RsqrtOp>(); })
        .Case([&](AtanOp) { return g / square(1, 1); })
        .Case([&](AsinhOp) { return g * square(1, 1).apply<RsqrtOp>(); })
        .Case([&](AcoshOp) { return g * square(1, -1).apply<RsqrtOp>(); })
        .Case([&](AtanhOp) { return g / square(-1, 1); })
        .Default(Real());
  }

  Real deriveBinary() const {
    if (isa<arith::MulFOp, math::FmaOp>(op))
      return g * other();
    if (!isa<arith::DivFOp, arith::RemFOp, math::PowFOp, math::Atan2Op,
             math::CopySignOp>(op))
      return {};
    if (index == 0 && isa<arith::DivFOp>(op))
      return g / other();
    if (index == 0 && isa<arith::RemFOp>(op))
      return g;

    Real left = get(op->getOperand(0)), right = get(op->getOperand(1));
    if (isa<arith::DivFOp>(op)) {
      Real share = g / right;
      return share * -y();
    }
    if (isa<arith::RemFOp>(op))
      return g * -(left / right).apply<math::TruncOp>();
    if (isa<math::PowFOp>(op))
      return index == 0 ? deriveBase(left, right) : deriveExponent(left, right);
    if (isa<math::CopySignOp>(op)) {
      Real sign = getSign(left);
      return index == 0 ? g * (sign * getSign(y())) : g.like(0);
    }
    Real radius = left * left;
    radius = radius + right * right;
    Real slope = (index == 0 ? right : -left) / radius;
    return g * slope.unless(radius.equals(0), 0);
  }

  Real deriveBase(Real base, Real exponent) const {
    Real slope = exponent * base.apply<math::PowFOp>(exponent + -1);
    return g * slope.unless(exponent.equals(0), 0);
  }

  Real deriveExponent(Real base, Real exponent) const {
    Real logarithm = base.apply<math::LogOp>(), slope = y() * logarithm;
    Value isZero = base.equals(0);
    Value isFlat = arith::AndIOp::create(
        *g.b, isZero, exponent.is(Predicate::OGE, exponent.like(0)));
    return g * slope.unless(isFlat, 0);
  }

  Operation *op;
  unsigned index;
  Real g;
  Type wide;
  function_ref<Value(Value)> forward;
};

} // namespace

Real applyChainRule(OpOperand &operand, Real g, bool isChosen, Type wide,
                    function_ref<Value(Value)> forward) {
  ChainRule rule(operand, g, wide, forward);
  if (Real routed = rule.route(); routed.value)
    return routed;
  Operation *op = operand.getOwner();
  Real product = rule.multiply();
  if (!product.value || isChoice(op) ||
      (!isChosen && !isa<math::MathDialect>(op->getDialect())))
    return product;
  return product.unless(g.to(wide).equals(0), 0);
}

} // namespace mlir::fp8
