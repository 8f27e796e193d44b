//===- ExpandAttention.cpp - Attention as two products and a softmax ------===//

#include "Dialect/Idioms.h"
#include "Fusion/CudnnAttention.h"
#include "Fusion/PlainAttention.h"
#include "fp8/Dialect/Program.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {
#define GEN_PASS_DEF_EXPANDATTENTION
#include "fp8/Passes.h.inc"

namespace {

/// Only cuDNN's gradient reads them.
AttentionOp dropLogSums(AttentionOp op) {
  if (!op.getLogSums())
    return op;
  LocBuilder b(op.getLoc(), op);
  auto bare = AttentionOp::create(b, op.getResult().getType(),
                                  op->getOperands(), op.getProperties(),
                                  llvm::to_vector(op->getDiscardableAttrs()));
  op->replaceAllUsesWith(ValueRange{
      bare.getResult(), createZeros(b, getTensorType(op.getLogSums()))});
  op.erase();
  return bare;
}

SmallVector<Value> expandGradients(AttentionGradOp op) {
  if (getNumElements(op.getGradient()) > 0)
    return PlainAttention(op).emitGradients(op.getGradient(),
                                            op.getMaskGrad() != nullptr);
  // A rank without heads or rows still has a term in the sums that ranks share.
  LocBuilder b(op.getLoc(), op);
  return llvm::map_to_vector(op->getResults(), [&](Value result) {
    return createZeros(b, getTensorType(result));
  });
}

/// Whether the target's runtime takes `op`, which may be rewritten for it.
template <typename Op>
bool makeStep(Op op, Target target) {
  constexpr bool isGradient = std::is_same_v<Op, AttentionGradOp>;
  std::string obstacle;
  if constexpr (isGradient)
    if (op.getMaskGrad())
      obstacle = "its mask is trained";
  if (obstacle.empty() && target.isGpu())
    obstacle = fitToCudnn(op, target);
  if (!obstacle.empty())
    reportNote(op, obstacle + ", so " +
                       (isGradient ? "attention's gradient" : "attention") +
                       " holds every score in memory");
  return obstacle.empty();
}

struct ExpandAttention : impl::ExpandAttentionBase<ExpandAttention> {
  using ExpandAttentionBase::ExpandAttentionBase;

  void runOnOperation() override {
    std::optional<Target> parsed;
    if (!target.empty()) {
      parsed = Target::parse(target, UnknownLoc::get(&getContext()));
      if (!parsed)
        return signalPassFailure();
    }
    bool isGpu = parsed && parsed->isGpu();
    getOperation().walk([&](AttentionOp op) {
      if (!isGpu || getNumElements(op.getResult()) == 0)
        op = dropLogSums(op);
      // That of a rank without heads is dropped with all other empty work.
      if (!forward || getNumElements(op.getResult()) == 0 ||
          (parsed && makeStep(op, *parsed)))
        return;
      op = dropLogSums(op);
      op.getResult().replaceAllUsesWith(PlainAttention(op).emitResult());
      op.erase();
    });
    getOperation().walk([&](AttentionGradOp op) {
      if (!isGpu)
        op.getGivenMutable().assign(op.getGradient());
      if (parsed && getNumElements(op.getGradient()) > 0 &&
          makeStep(op, *parsed))
        return;
      op.replaceAllUsesWith(expandGradients(op));
      op.erase();
    });
  }
};

} // namespace
} // namespace mlir::fp8
