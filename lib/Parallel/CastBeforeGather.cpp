//===- CastBeforeGather.cpp - Quantizes a tensor before it travels --------===//
//
//   %g = reshard %x                       %s = scale (amax %x)
//   %s = scale (amax %g)        =>        %c = cast %x, %s
//   %q = cast %g, %s                      %q = reshard %c
//
// The codes are the same, since amax is reduced over any axis that cuts a
// block.
//
//===----------------------------------------------------------------------===//

#include "Parallel/Layout.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_CASTBEFOREGATHER
#include "fp8/Passes.h.inc"

namespace {

bool movesData(ReshardOp op) {
  ShardingAttr source = getRecordedSharding(op.getInput());
  return source && !source.isPartial() &&
         llvm::any_of(source.getSplits(), [&](const Split &split) {
           return !llvm::is_contained(op.getSharding().getSplits(), split);
         });
}

/// Whether all that reads `op` quantizes it, and could do so where it is now.
bool isOnlyQuantized(ReshardOp op) {
  ShardingAttr source = getRecordedSharding(op.getInput());
  Mesh mesh = Mesh::of(op);
  return llvm::all_of(op->getUses(), [&](OpOperand &use) {
    if (!isa<AmaxOp, CastOp>(use.getOwner()) || use.getOperandNumber() != 0)
      return false;
    ShardingRule rule = *getShardingRule(use.getOwner());
    Layout layout(rule, mesh);
    layout.adopt(rule.operands[0], source);
    return layout.getOperandSharding(op.getContext(), 0) == source;
  });
}

struct CastBeforeGather : impl::CastBeforeGatherBase<CastBeforeGather> {
  void runOnOperation() override {
    SmallVector<ReshardOp> gathers;
    getOperation().walk([&](ReshardOp op) {
      if (movesData(op) && isOnlyQuantized(op))
        gathers.push_back(op);
    });

    for (ReshardOp gather : gathers) {
      for (Operation *user : llvm::to_vector(gather->getUsers())) {
        user->setOperand(0, gather.getInput());
        user->removeAttr(attr::kSharding);
        if (auto codes = dyn_cast<CastOp>(user)) {
          OpBuilder b(user->getNextNode());
          auto moved = ReshardOp::create(b, gather.getLoc(), codes.getResult(),
                                         gather.getSharding());
          codes.getResult().replaceAllUsesExcept(moved, moved);
        }
      }
      gather.erase();
    }
  }
};

} // namespace
} // namespace mlir::fp8
