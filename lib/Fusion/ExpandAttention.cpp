//===- ExpandAttention.cpp - Attention as two products and a softmax ------===//

#include "Fusion/PlainAttention.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {
#define GEN_PASS_DEF_EXPANDATTENTION
#include "fp8/Passes.h.inc"

namespace {

SmallVector<Value> expandGradients(AttentionGradOp op) {
  if (getNumElements(op.getGradient()) > 0)
    return PlainAttention(op).emitGradients(op.getGradient(),
                                            op.getMaskGrad() != nullptr);
  // A rank without heads or rows still has a term in the sums that ranks share.
  LocBuilder b(op.getLoc(), op);
  return llvm::map_to_vector(op->getResults(), [&](Value result) {
    return createFill(b, getShape(result),
                      b.getZeroAttr(getElementTypeOrSelf(result)));
  });
}

struct ExpandAttention : impl::ExpandAttentionBase<ExpandAttention> {
  using ExpandAttentionBase::ExpandAttentionBase;

  void runOnOperation() override {
    getOperation().walk([&](AttentionOp op) {
      // That of a rank without heads is dropped with all other empty work.
      if (!forward || getNumElements(op) == 0)
        return;
      op.replaceAllUsesWith(PlainAttention(op).emitResult());
      op.erase();
    });
    getOperation().walk([](AttentionGradOp op) {
      op.replaceAllUsesWith(expandGradients(op));
      op.erase();
    });
  }
};

} // namespace
} // namespace mlir::fp8
