//===- Remake.cpp - Activations that need not be kept ---------------------===//

#include "Quantize/Remake.h"

namespace mlir::fp8 {

/// More steps than this would not make one quick kernel.
constexpr size_t kMostSteps = 24;
/// A tensor this many times smaller than another, as a norm's factors are than
/// its result, takes no memory to speak of.
constexpr int64_t kFarSmaller = 16;

static bool isElementwiseOrReshape(Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return structured.getNumReductionLoops() == 0;
  return isa<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(op);
}

Remaker::Remaker(func::FuncOp func, const DenseSet<Value> &quantized)
    : weights(findWeightValues(func)) {
  for (auto barrier : func.getOps<BarrierOp>())
    if (!quantized.contains(barrier))
      kept.insert(barrier.getInput());
}

bool Remaker::isFree(Value tensor, Value activation) const {
  return kept.contains(tensor) || weights.contains(tensor) ||
         getNumElements(tensor) * kFarSmaller <= getNumElements(activation);
}

/// Scalars and fills are to be had anywhere.
static bool isAtHand(Value value) {
  return !isa<TensorType>(value.getType()) ||
         (value.getDefiningOp() && isSourceless(value.getDefiningOp()));
}

SetVector<Operation *> Remaker::findSteps(Value activation) const {
  SetVector<Operation *> steps;
  size_t visits = 0;
  auto visit = [&](auto &self, Value tensor) {
    Operation *op = tensor.getDefiningOp();
    if (isAtHand(tensor) || isFree(tensor, activation) || steps.contains(op))
      return true;
    if (!op || !isElementwiseOrReshape(op) || ++visits > kMostSteps)
      return false;
    for (Value operand : getAllOperands(op))
      if (!self(self, operand))
        return false;
    return steps.insert(op);
  };
  if (!visit(visit, activation))
    steps.clear();
  return steps;
}

bool Remaker::canRemake(Value activation) const {
  return !findSteps(activation).empty();
}

Value Remaker::remake(OpBuilder &b, Value activation) const {
  IRMapping copies;
  for (Operation *op : findSteps(activation)) {
    for (Value operand : getAllOperands(op))
      if (!copies.contains(operand) && !isAtHand(operand))
        copies.map(operand, BarrierOp::create(b, op->getLoc(), operand));
    b.clone(*op, copies);
  }
  return copies.lookup(activation);
}

} // namespace mlir::fp8
