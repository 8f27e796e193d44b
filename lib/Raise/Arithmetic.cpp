//===- Arithmetic.cpp - Makes arithmetic the same on every target ---------===//

#include "Raise/Arithmetic.h"
#include "fp8/Dialect/Builders.h"

namespace mlir::fp8 {
namespace {

/// Such a value is refused later, with a message.
bool isDynamic(Value value) {
  auto shaped = dyn_cast<ShapedType>(value.getType());
  return shaped && !shaped.hasStaticShape();
}

/// Upstream's own expansion gives wrong results.
LogicalResult expandClamp(math::ClampFOp op, PatternRewriter &rewriter) {
  LocBuilder b(op.getLoc(), rewriter);
  rewriter.replaceOpWithNewOp<arith::MinimumFOp>(
      op, arith::MaximumFOp::create(b, op.getValue(), op.getMin()),
      op.getMax());
  return success();
}

LogicalResult expandIntegerPower(math::FPowIOp op, PatternRewriter &rewriter) {
  if (!isa<FloatType>(op.getType()))
    return failure();
  LocBuilder b(op.getLoc(), rewriter);
  rewriter.replaceOpWithNewOp<math::PowFOp>(
      op, op.getLhs(), arith::SIToFPOp::create(b, op.getType(), op.getRhs()));
  return success();
}

LogicalResult expandIsInf(math::IsInfOp op, PatternRewriter &rewriter) {
  auto type = dyn_cast<FloatType>(op.getOperand().getType());
  if (!type)
    return failure();
  LocBuilder b(op.getLoc(), rewriter);
  Value largest = arith::ConstantFloatOp::create(
      b, type, APFloat::getLargest(type.getFloatSemantics()));
  rewriter.replaceOpWithNewOp<arith::CmpFOp>(
      op, arith::CmpFPredicate::OGT, math::AbsFOp::create(b, op.getOperand()),
      largest);
  return success();
}

void expandE8M0(arith::ExtFOp op) {
  Value in = op.getIn();
  if (!isa<Float8E8M0FNUType>(getElementTypeOrSelf(in)) || isDynamic(in))
    return;
  LocBuilder b(op.getLoc(), op);
  op.replaceAllUsesWith(
      convertFloat(b, in, getElementTypeOrSelf(op.getType())));
  op.erase();
}

/// Makes a division by 0, or one that overflows, divide by 1. Left undefined,
/// they would kill a CPU process and give a GPU's garbage.
void guardDivisor(Operation *op) {
  bool isSigned = isa<arith::DivSIOp, arith::RemSIOp, arith::FloorDivSIOp,
                      arith::CeilDivSIOp>(op);
  if (!isSigned && !isa<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp>(op))
    return;
  Value divisor = op->getOperand(1);
  APInt known;
  if ((matchPattern(divisor, m_ConstantInt(&known)) &&
       known.isStrictlyPositive()) ||
      isDynamic(divisor))
    return;
  LocBuilder b(op->getLoc(), op);
  Type type = getElementTypeOrSelf(divisor);
  unsigned width = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  auto splat = [&](const APInt &number) {
    return createSplat(b, divisor, b.getIntegerAttr(type, number));
  };
  auto equals = [&](Value value, const APInt &number) -> Value {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, value,
                                 splat(number));
  };
  Value isUndefined = equals(divisor, APInt::getZero(width));
  if (isSigned) {
    Value isLeast = equals(op->getOperand(0), APInt::getSignedMinValue(width));
    Value overflows = arith::AndIOp::create(
        b, isLeast, equals(divisor, APInt::getAllOnes(width)));
    isUndefined = arith::OrIOp::create(b, isUndefined, overflows);
  }
  op->setOperand(1, arith::SelectOp::create(b, isUndefined,
                                            splat(APInt(width, 1)), divisor));
}

} // namespace

void defineArithmetic(ModuleOp module) {
  module.walk(expandE8M0);
  module.walk(guardDivisor);
}

void populateArithmeticExpansions(RewritePatternSet &patterns) {
  patterns.add(expandClamp).add(expandIntegerPower).add(expandIsInf);
}

} // namespace mlir::fp8
