//===- TrainingOps.cpp - Dropout, barriers and finished gradients ---------===//
//
// The gradients of embeddings and attention stand beside those ops, in
// TransformerOps.cpp.
//
//===----------------------------------------------------------------------===//

#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {

LogicalResult DropoutOp::verify() {
  double rate = getRate().convertToDouble();
  if (!(rate >= 0 && rate <= 1)) // C1
    return emitOpError() << "needs a rate from 0 to 1, not " << getRateAttr();
  return success();
}

ShardingRule BarrierOp::getShardingRule() {
  return ShardingRule::elementwise(*this);
}

BlockArgument GradientOp::findWeight() {
  auto func = (*this)->getParentOfType<func::FuncOp>();
  return func ? findArgument(func, getWeight()) : nullptr;
}

LogicalResult GradientOp::verify() {
  BlockArgument weight = findWeight();
  if (!weight && (*this)->hasAttr(attr::kSharding))
    return success();
  auto type = weight ? dyn_cast<RankedTensorType>(weight.getType()) : nullptr;
  if (!type || type.getShape() != getType().getShape()) // C1
    return emitOpError() << "names no argument of its shape: '" << getWeight()
                         << "'";
  return success();
}

ShardingRule GradientOp::getShardingRule() {
  ShardingRule rule = ShardingRule::elementwise(*this);
  rule.isLinear = true;
  return rule;
}

} // namespace mlir::fp8
