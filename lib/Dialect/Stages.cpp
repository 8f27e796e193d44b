//===- Stages.cpp - Which pipeline stage computes a tensor ----------------===//

#include "fp8/Dialect/Stages.h"

namespace mlir::fp8 {

int64_t getStageCount(ModuleOp module) {
  auto count = module->getAttrOfType<IntegerAttr>(attr::kStageCount);
  return count ? count.getValue().getSExtValue() : 1;
}

std::optional<int64_t> getStage(func::FuncOp func) {
  if (auto stage = func->getAttrOfType<IntegerAttr>(attr::kStage))
    return stage.getValue().getSExtValue();
  return std::nullopt;
}

void setTurn(Operation *op, Turn turn) {
  Builder b(op->getContext());
  op->setLoc(b.getFusedLoc(
      op->getLoc(),
      b.getDenseI64ArrayAttr({turn.microbatch, turn.isBackward})));
}

std::optional<Turn> getTurn(Operation *op) {
  auto loc = op->getLoc()->findInstanceOf<FusedLocWith<DenseI64ArrayAttr>>();
  if (!loc || loc.getMetadata().size() != 2)
    return std::nullopt;
  return Turn{loc.getMetadata()[0], loc.getMetadata()[1] != 0};
}

bool isForwardLayer(Operation *op) {
  auto product = dyn_cast<ProductOpInterface>(op);
  return product ? product.getProduct() == Product::Forward
                 : isa<EmbeddingOp>(op);
}

Homes::Homes(func::FuncOp func) {
  for (Operation &op : func.front().without_terminator())
    add(&op);
}

std::optional<int64_t> Homes::add(Operation *op) {
  if (auto handoff = dyn_cast<HandoffOp>(op))
    return stages[op] = handoff.getToAttr().getInt();
  int64_t largest = 0;
  if (isForwardLayer(op))
    stages[op] = 0;
  for (Value operand : getAllOperands(op))
    if (std::optional<int64_t> home = of(operand);
        home && getNumElements(operand) >= largest) {
      largest = getNumElements(operand);
      stages[op] = *home;
    }
  return of(op);
}

std::optional<int64_t> Homes::of(Operation *op) const {
  auto found = stages.find(op);
  return found == stages.end() ? std::nullopt : std::optional(found->second);
}

} // namespace mlir::fp8
