//===- DeferredSums.cpp - Which ops may run on partial sums ---------------===//

#include "Parallel/DeferredSums.h"
#include "fp8/Dialect/Analysis.h"

namespace mlir::fp8 {

/// Whether `op` only converts a term of a weight's gradient. Each rank may do
/// that to its own partial sum, so that all terms meet in one reduce-scatter.
static bool roundsGradient(Operation *op) {
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (!structured || structured.getNumReductionLoops() > 0 ||
      !llvm::all_of(
          *structured.getBlock(),
          llvm::IsaPred<arith::ExtFOp, arith::TruncFOp, linalg::YieldOp>) ||
      !op->hasOneUse())
    return false;
  for (op = *op->user_begin(); !isa<GradientOp>(op); op = *op->user_begin())
    if (std::optional<ShardingRule> rule = getShardingRule(op);
        !rule || !rule->isLinear || !op->hasOneUse())
      return roundsGradient(op);
  return true;
}

ArrayRef<StringAttr>
findDeferredSum(Operation *op, const ShardingRule &rule, const Layout &layout,
                const DenseMap<Value, ShardingAttr> &shardings) {
  if (!rule.isLinear && !roundsGradient(op))
    return {};
  SmallVector<ArrayRef<StringAttr>> axes;
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isRead(operand))
      continue;
    ShardingAttr sharding = shardings.lookup(operand.get());
    if (!sharding || sharding.getCombiner() != Combiner::Sum ||
        !operand.get().hasOneUse() ||
        getNumElements(operand.get()) != getNumElements(op->getResult(0)) ||
        sharding.withoutPartial() !=
            layout.getOperandSharding(op->getContext(),
                                      operand.getOperandNumber()))
      return {};
    axes.push_back(sharding.getPartialAxes());
  }
  return !axes.empty() && llvm::all_equal(axes) ? axes.front()
                                                : ArrayRef<StringAttr>();
}

} // namespace mlir::fp8
