//===- Handoffs.cpp - Brings an op's operands to its stage ----------------===//

#include "Stages/Handoffs.h"

namespace mlir::fp8 {

void Handoffs::bringOperands(Operation *op, int64_t stage) {
  op->walk([&](Operation *nested) {
    for (OpOperand &operand : nested->getOpOperands())
      if (std::optional<int64_t> home = homes.of(operand.get());
          home && home != stage)
        bring(operand, op, *home, stage);
  });
}

void Handoffs::bring(OpOperand &operand, Operation *user, int64_t from,
                     int64_t to) {
  Value &copy = copies[{operand.get(), to}];
  if (!copy) {
    OpBuilder b(user);
    copy =
        HandoffOp::create(b, operand.get().getLoc(), operand.get(), from, to);
    homes.add(copy.getDefiningOp());
  }
  operand.set(copy);
}

} // namespace mlir::fp8
