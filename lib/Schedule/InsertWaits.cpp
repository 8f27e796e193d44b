//===- InsertWaits.cpp - Lets compute run beside collectives --------------===//

#include "fp8/Dialect/Program.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_INSERTWAITS
#include "fp8/Passes.h.inc"

namespace {

void insertWaits(func::FuncOp func) {
  // Each collective's place in the order, from 1. A join has that of its last
  // piece, and any other op 0.
  DenseMap<Operation *, int64_t> numbers;
  int64_t issued = 0, finished = 0;
  for (Operation &op : llvm::make_early_inc_range(func.front())) {
    if (isa<WaitOp>(op)) {
      op.erase();
    } else if (isa<CollectiveOpInterface>(op)) {
      numbers[&op] = ++issued;
    } else if (isStep(&op) || isa<JoinOp, func::ReturnOp>(op)) {
      // A copy may overwrite state that a collective reads.
      int64_t needed = isa<CopyOp, func::ReturnOp>(op) ? issued : 0;
      for (Value operand : op.getOperands())
        needed = std::max(needed,
                          numbers.lookup(stripViews(operand).getDefiningOp()));
      if (auto launch = dyn_cast<LaunchOp>(op))
        for (Value target : launch.getOverwritten())
          for (OpOperand *use : getUsesThroughViews(stripViews(target)))
            needed = std::max(needed, numbers.lookup(use->getOwner()));
      if (isa<JoinOp>(op)) {
        numbers[&op] = needed;
      } else if (needed > finished) {
        OpBuilder b(&op);
        WaitOp::create(b, op.getLoc(), finished = needed);
      }
    }
  }
}

struct InsertWaits : impl::InsertWaitsBase<InsertWaits> {
  void runOnOperation() override {
    llvm::for_each(getOperation().getOps<func::FuncOp>(), insertWaits);
  }
};

} // namespace
} // namespace mlir::fp8
