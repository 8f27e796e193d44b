//===- LegalizeMatmuls.cpp - Fits matmuls to the target's library ---------===//

#include "Fusion/GpuDecode.h"
#include "fp8/Dialect/Analysis.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_LEGALIZEMATMULS
#include "fp8/Passes.h.inc"

namespace {

LogicalResult checkGpuFormats(ModuleOp module, Target target) {
  WalkResult result = module.walk([&](Operation *op) {
    for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
      if (Type type = getElementTypeOrSelf(value);
          isa<Float8E4M3FNUZType, Float8E5M2FNUZType>(type))
        return WalkResult(emitError(op->getLoc())
                          << type << " runs only on the CPU, not on "
                          << target.str());
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

struct LegalizeMatmuls : impl::LegalizeMatmulsBase<LegalizeMatmuls> {
  using LegalizeMatmulsBase::LegalizeMatmulsBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<Target> parsed =
        Target::parse(target, UnknownLoc::get(&getContext()));
    if (failed(parsed) ||
        (parsed->isGpu() && failed(checkGpuFormats(module, *parsed))))
      return signalPassFailure();
    module->setAttr(attr::kTarget, StringAttr::get(&getContext(), target));

    for (auto func : module.getOps<func::FuncOp>()) {
      DenseSet<Value> frozen = findFrozenValues(func);
      auto matmuls = llvm::map_to_vector(
          func.getOps<ScaledMatmulOp>(), [&](ScaledMatmulOp op) {
            return std::pair(op, frozen.contains(op.getRhs()) &&
                                     !frozen.contains(op.getResult()));
          });
      for (auto [op, reusesWeight] : matmuls) {
        if (getTensorType(op.getRhs()).getEncoding() || op.getLhsLayout() ||
            op.getRhsLayout()) {
          op.emitOpError("is packed already, which is this pass's to do");
          return signalPassFailure();
        }
        LocBuilder b(op.getLoc(), op);
        Value matrix = parsed->isGpu() ? multiplyOnGpu(b, op, *parsed)
                                       : multiplyOnCpu(b, op, reusesWeight);
        op.replaceAllUsesWith(createView(b, matrix, getShape(op)));
        op.erase();
      }
      if (parsed->isGpu())
        packFourBitWeights(func);
    }
  }
};

} // namespace
} // namespace mlir::fp8
