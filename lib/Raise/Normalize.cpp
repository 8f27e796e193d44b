//===- Normalize.cpp - Reduces the ways of writing one computation --------===//

#include "fp8/Dialect/Analysis.h"
#include "fp8/Dialect/Builders.h"
#include "fp8/Passes.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_NORMALIZE
#include "fp8/Passes.h.inc"

namespace {

bool isStatic(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.hasStaticShape();
}

/// A scalar that the function computes outside any op's body.
bool isComputedScalar(Value value) {
  Operation *source = value.getDefiningOp();
  return source && isa<func::FuncOp>(source->getParentOp()) &&
         value.getType().isIntOrIndexOrFloat() &&
         source->getNumRegions() == 0 && isPure(source) &&
         !isa<arith::ConstantOp>(source);
}

/// tensor.splat, and tensor.from_elements of one element.
template <typename Op>
LogicalResult fillWithScalar(Op op, PatternRewriter &rewriter) {
  if (op->getNumOperands() != 1 || !isStatic(op.getType()))
    return failure();
  LocBuilder b(op.getLoc(), rewriter);
  rewriter.replaceOpWithNewOp<linalg::FillOp>(op, op->getOperand(0),
                                              createEmpty(b, op.getType()));
  return success();
}

LogicalResult fillWithConstant(arith::ConstantOp op,
                               PatternRewriter &rewriter) {
  auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
  if (!splat || !isStatic(op.getType()) ||
      !splat.getElementType().isIntOrIndexOrFloat())
    return failure();
  LocBuilder b(op.getLoc(), rewriter);
  rewriter.replaceOp(
      op, createFill(b, getShape(op), splat.getSplatValue<TypedAttr>()));
  return success();
}

LogicalResult decomposeSoftmax(linalg::SoftmaxOp op,
                               PatternRewriter &rewriter) {
  if (!op.hasPureTensorSemantics())
    return failure();
  FailureOr<SmallVector<Value>> results = op.decomposeOperation(rewriter);
  if (failed(results))
    return failure();
  rewriter.replaceOp(op, *results);
  return success();
}

LogicalResult regroupReshape(tensor::ReshapeOp op, PatternRewriter &rewriter) {
  if (!isStatic(op.getSource().getType()) || !isStatic(op.getType()))
    return failure();
  LocBuilder b(op.getLoc(), rewriter);
  rewriter.replaceOp(op, createReshape(b, op.getSource(), getShape(op)));
  return success();
}

// Not every target can lower these two.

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

/// Spells out the widening of e8m0, whose NaN upstream folds to infinity.
void expandE8M0(arith::ExtFOp op) {
  Value in = op.getIn();
  if (!isa<Float8E8M0FNUType>(getElementTypeOrSelf(in)) ||
      (isa<ShapedType>(in.getType()) && !isStatic(in.getType())))
    return;
  LocBuilder b(op.getLoc(), op);
  auto word = [&](int32_t bits) {
    return createSplat(b, in, b.getI32IntegerAttr(bits));
  };
  Value code = arith::ExtUIOp::create(
      b, withElements(in, b.getI32Type()),
      arith::BitcastOp::create(b, withElements(in, b.getI8Type()), in));
  // A code is an exponent field. The two extremes need a mantissa bit as well.
  Value bits = arith::ShLIOp::create(b, code, word(23));
  for (auto [extreme, special] :
       {std::pair(0, 0x00400000), std::pair(0xFF, 0x7FC00000)})
    bits = arith::SelectOp::create(
        b,
        arith::CmpIOp::create(b, arith::CmpIPredicate::eq, code, word(extreme)),
        word(special), bits);
  Value wide =
      arith::BitcastOp::create(b, withElements(in, b.getF32Type()), bits);
  op.replaceAllUsesWith(
      convertFloat(b, wide, getElementTypeOrSelf(op.getType())));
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
      (isa<ShapedType>(divisor.getType()) && !isStatic(divisor.getType())))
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

/// An initial value that the body ignores would be a false dependency.
struct DropUnreadInits : OpInterfaceRewritePattern<linalg::LinalgOp> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(linalg::LinalgOp op,
                                PatternRewriter &rewriter) const override {
    for (OpOperand &init : op.getDpsInitsMutable()) {
      if (!isStatic(init.get().getType()) || op.getNumReductionLoops() > 0 ||
          !op.getMatchingIndexingMap(&init).isPermutation() ||
          op.payloadUsesValueFromOperand(&init) ||
          init.get().getDefiningOp<tensor::EmptyOp>())
        continue;
      LocBuilder b(op.getLoc(), rewriter);
      Value empty = createEmpty(b, getTensorType(init.get()));
      rewriter.modifyOpInPlace(op, [&] { init.set(empty); });
      return success();
    }
    return failure();
  }
};

/// Only tensors pass between steps, so a body computes its own scalars.
struct SinkScalars : OpInterfaceRewritePattern<linalg::LinalgOp> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(linalg::LinalgOp op,
                                PatternRewriter &rewriter) const override {
    SmallVector<Value> operands = getAllOperands(op);
    Value *scalar = llvm::find_if(operands, isComputedScalar);
    if (scalar == operands.end())
      return failure();
    if (!isa<linalg::GenericOp>(op))
      return linalg::generalizeNamedOp(rewriter, op);

    Value zero = arith::ConstantOp::create(
        rewriter, op.getLoc(), rewriter.getZeroAttr(scalar->getType()));
    rewriter.setInsertionPointToStart(op.getBlock());
    Value inner = rewriter.clone(*scalar->getDefiningOp())
                      ->getResult(cast<OpResult>(*scalar).getResultNumber());
    for (OpOperand &use : llvm::make_early_inc_range(scalar->getUses())) {
      if (use.getOwner() == op) {
        rewriter.replaceAllUsesWith(op.getMatchingBlockArgument(&use), inner);
        use.set(zero);
      } else if (op->isAncestor(use.getOwner())) {
        use.set(inner);
      }
    }
    rewriter.modifyOpInPlace(op, [] {});
    return success();
  }
};

struct Normalize : impl::NormalizeBase<Normalize> {
  void runOnOperation() override {
    getOperation().walk(expandE8M0);
    getOperation().walk(guardDivisor);
    RewritePatternSet patterns(&getContext());
    linalg::populateElementwiseToLinalgConversionPatterns(patterns);
    math::populateExpansionPatterns(patterns, {"clampf"});
    patterns.add(fillWithScalar<tensor::SplatOp>)
        .add(fillWithScalar<tensor::FromElementsOp>)
        .add(fillWithConstant)
        .add(decomposeSoftmax)
        .add(regroupReshape)
        .add(expandIntegerPower)
        .add(expandIsInf)
        .add<DropUnreadInits, SinkScalars>(&getContext());
    FrozenRewritePatternSet frozen(std::move(patterns));
    for (auto func : getOperation().getOps<func::FuncOp>())
      if (failed(applyPatternsGreedily(func, frozen)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::fp8
