//===- LowerToGeneric.cpp - Leaves only generics, views and steps ---------===//

#include "Dialect/Idioms.h"
#include "Fusion/Lowerings.h"
#include "fp8/Dialect/Analysis.h"
#include "fp8/Passes.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_LOWERTOGENERIC
#include "fp8/Passes.h.inc"

namespace {

bool isEmptyTensor(Value value) {
  return isa<RankedTensorType>(value.getType()) && getNumElements(value) == 0;
}

/// No kernel or matmul is left with an extent of 0. Collectives stay, since
/// other ranks take part in them.
struct DropEmptyWork : RewritePattern {
  explicit DropEmptyWork(MLIRContext *context)
      : RewritePattern(MatchAnyOpTypeTag(), /*benefit=*/2, context) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    if (op->getNumResults() == 0 || isa<tensor::EmptyOp>(op) ||
        !isMemoryEffectFree(op))
      return failure();
    LocBuilder b(op->getLoc(), rewriter);
    auto structured = dyn_cast<linalg::LinalgOp>(op);
    auto matmul = dyn_cast<ScaledMatmulOp>(op);
    auto overwrite = dyn_cast<OverwriteOp>(op);
    if (llvm::all_of(op->getResults(), isEmptyTensor))
      rewriter.replaceOp(
          op, llvm::map_to_vector(op->getResults(), [&](Value result) {
            return createEmpty(b, getTensorType(result));
          }));
    else if (structured &&
             llvm::is_contained(structured.getStaticLoopRanges(), 0))
      rewriter.replaceOp(op, structured.getDpsInits());
    else if (matmul && isEmptyTensor(matmul.getLhs()))
      rewriter.replaceOp(op, sumNothing(b, matmul));
    else if (overwrite && isEmptyTensor(overwrite.getUpdate()))
      rewriter.replaceOp(op, overwrite.getInput());
    else if (isa<EmbeddingGradOp>(op) && isEmptyTensor(op->getOperand(0)))
      rewriter.replaceOp(op, createZeros(b, getTensorType(op->getResult(0))));
    else
      return failure();
    return success();
  }

  static Value sumNothing(LocBuilder &b, ScaledMatmulOp op) {
    if (!op.getBias())
      return createZeros(b, op.getType());
    Access bias(op.getBias(), AffineMap::getMinorIdentityMap(
                                  op.getType().getRank(), 1, b.getContext()));
    return createMap(b, op.getType(), bias,
                     [](LocBuilder &, ValueRange in) { return in[0]; });
  }
};

/// Reading a tensor.empty gives zeros, not whatever the arena held.
LogicalResult zeroReadEmpty(tensor::EmptyOp op, PatternRewriter &rewriter) {
  if (isEmptyTensor(op) || llvm::none_of(op->getUses(), isRead))
    return failure();
  LocBuilder b(op.getLoc(), rewriter);
  rewriter.replaceUsesWithIf(op, createZeros(b, op.getType()), isRead);
  return success();
}

struct LowerToGeneric : impl::LowerToGenericBase<LowerToGeneric> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add<DropEmptyWork>(&getContext()).add(zeroReadEmpty);
    populateQuantizationLowerings(patterns);
    populateDataMovementLowerings(patterns);
    linalg::populateLinalgNamedOpsGeneralizationPatterns(patterns);
    FrozenRewritePatternSet frozen(std::move(patterns));
    GreedyRewriteConfig config;
    config.setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled);

    for (auto func : getOperation().getOps<func::FuncOp>()) {
      if (failed(applyPatternsGreedily(func, frozen, config)))
        return signalPassFailure();
      for (Operation &op : func.front())
        if (!isStep(&op) &&
            !isa<linalg::GenericOp, OverwriteOp, EmbeddingGradOp, ViewOp,
                 JoinOp, AxisIndexOp, BarrierOp, tensor::EmptyOp,
                 arith::ConstantOp, func::ReturnOp>(op)) {
          op.emitOpError("should be gone before fusion");
          return signalPassFailure();
        }
    }
  }
};

} // namespace
} // namespace mlir::fp8
