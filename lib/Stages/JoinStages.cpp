//===- JoinStages.cpp - Hands over what ops need from other stages --------===//

#include "Stages/Handoffs.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_JOINSTAGES
#include "fp8/Passes.h.inc"

namespace {

void joinStages(func::FuncOp func) {
  Handoffs handoffs;
  for (Operation &op : func.front().without_terminator()) {
    std::optional<int64_t> stage = handoffs.homes.add(&op);
    if (auto handoff = dyn_cast<HandoffOp>(op))
      stage = handoff.getFromAttr().getInt();
    if (stage)
      handoffs.bringOperands(&op, *stage);
  }
}

struct JoinStages : impl::JoinStagesBase<JoinStages> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (!module->hasAttr(attr::kStageCount))
      return;
    int64_t stages = Mesh::of(module).getSize(kStageAxis);
    if (stages != getStageCount(module)) {
      emitError(UnknownLoc::get(&getContext()))
          << "the input has been cut into " << getStageCount(module)
          << " stages, but the mesh has pp=" << stages;
      return signalPassFailure();
    }
    for (auto func : module.getOps<func::FuncOp>())
      if (!isLocal(func))
        joinStages(func);
  }
};

} // namespace
} // namespace mlir::fp8
