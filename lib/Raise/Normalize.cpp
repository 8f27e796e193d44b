//===- Normalize.cpp - Reduces the ways of writing one computation --------===//

#include "Raise/Arithmetic.h"
#include "Raise/Dropout.h"
#include "Raise/Supported.h"
#include "fp8/Dialect/Analysis.h"
#include "fp8/Dialect/Builders.h"
#include "fp8/Passes.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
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

LogicalResult mergeTransposes(linalg::TransposeOp op,
                              PatternRewriter &rewriter) {
  auto first = op.getInput().getDefiningOp<linalg::TransposeOp>();
  if (!first || !op.hasPureTensorSemantics() ||
      !isStatic(first.getInput().getType()))
    return failure();
  LocBuilder b(op.getLoc(), rewriter);
  rewriter.replaceOp(op, createPermute(b, first.getInput(),
                                       applyPermutation(first.getPermutation(),
                                                        op.getPermutation())));
  return success();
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
    for (auto func : getOperation().getOps<func::FuncOp>())
      if (failed(checkSizes(func)))
        return signalPassFailure();
    defineArithmetic(getOperation());
    RewritePatternSet patterns(&getContext());
    linalg::populateElementwiseToLinalgConversionPatterns(patterns);
    populateArithmeticExpansions(patterns);
    patterns.add(fillWithScalar<tensor::SplatOp>)
        .add(fillWithScalar<tensor::FromElementsOp>)
        .add(fillWithConstant)
        .add(decomposeSoftmax)
        .add(expandDropout)
        .add(regroupReshape)
        .add(mergeTransposes)
        .add<DropUnreadInits, SinkScalars>(&getContext());
    FrozenRewritePatternSet frozen(std::move(patterns));
    for (auto func : getOperation().getOps<func::FuncOp>())
      if (failed(applyPatternsGreedily(func, frozen)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::fp8
