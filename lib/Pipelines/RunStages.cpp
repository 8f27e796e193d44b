//===- RunStages.cpp - Takes a module through the stages ------------------===//

#include "Pipelines/RunStages.h"
#include "fp8/Dialect/Stages.h"
#include "fp8/Pipelines.h"
#include "mlir/IR/Verifier.h"

namespace mlir::fp8 {

StringRef getDumpName(Stage stage) {
  static constexpr StringLiteral kNames[] = {
      "1-raise", "1-train",    "2-quantize", "3-parallelize",
      "4-fuse",  "5-schedule", "6-codegen"};
  return kNames[llvm::to_underlying(stage)];
}

FailureOr<Target> findTarget(ModuleOp module, const CompileOptions &options) {
  Location nowhere = UnknownLoc::get(module.getContext());
  auto fusedFor = module->getAttrOfType<StringAttr>(attr::kTarget);
  StringRef name = options.target;
  if (name.empty())
    name = fusedFor ? fusedFor.getValue() : "cpu";
  FailureOr<Target> target = Target::parse(name, nowhere);
  if (succeeded(target) && fusedFor &&
      (fusedFor != name || !getKernelModule(module)))
    return emitError(nowhere)
           << "the input is " << (fusedFor == name ? "half " : "")
           << "fused for " << fusedFor.getValue()
           << ", and cannot be compiled for " << name;
  return target;
}

LogicalResult runStages(ModuleOp module, const CompileOptions &options,
                        Stage last, function_ref<LogicalResult(Stage)> done) {
  Location nowhere = UnknownLoc::get(module.getContext());
  FailureOr<Target> target = findTarget(module, options);
  FailureOr<Mesh> mesh = Mesh::parse(options.mesh, nowhere);
  if (failed(target) || failed(mesh))
    return failure();
  if (mesh->getAxes().empty())
    mesh = Mesh::of(module);
  if (options.perReplica && mesh->getSize(kStageAxis) > 1)
    return emitError(nowhere, "--per-replica gives every rank a share of all "
                              "weights, so it cannot be used with pp");
  int64_t groups = options.microbatches;
  if (!options.globalScales && !options.perReplica)
    groups *= mesh->getSize("dp");
  // The stages before fusion leave their own output as it is; fusion does not.
  bool isFused = module->hasAttr(attr::kTarget);

  auto build = [&](Stage stage, OpPassManager &passes) {
    switch (stage) {
    case Stage::Raise:
      isFused ? passes.addPass(createCheckInput()) : buildRaise(passes);
      return passes.addPass(createCutStages({options.mesh, options.splitAt}));
    case Stage::Train:
      if (options.training.trains() || !options.training.paramDtype.empty())
        buildTrain(passes, options.training);
      if (options.training.trains() && options.fuse && !options.plainAttention)
        passes.addPass(createKeepAttention({target->str()}));
      return;
    case Stage::Quantize:
      return passes.addPass(createQuantize(
          {options.recipe, options.skip, groups, options.groupSize}));
    case Stage::Parallelize:
      return buildParallelize(passes,
                              {options.mesh, options.plan,
                               options.sequenceParallel, options.microbatches,
                               options.perReplica},
                              options.fsdp, options.wire);
    case Stage::Fuse:
      if (!isFused)
        buildFuse(passes, target->str(), options.fuse, options.plainAttention,
                  options.overlapPieces);
      return;
    case Stage::Schedule:
      return buildSchedule(passes, options.overlapMemory);
    case Stage::Codegen:
      return buildCodegen(passes, target->isGpu());
    }
  };
  for (Stage stage : llvm::enum_seq_inclusive(
           Stage::Raise, last, llvm::force_iteration_on_noniterable_enum)) {
    PassManager passes(module->getName());
    build(stage, passes);
    // Verifying takes longer than most passes do.
    bool verifiesEach = stage == Stage::Raise || !options.dumpDir.empty();
    passes.enableVerifier(verifiesEach);
    if (!passes.empty() && (failed(passes.run(module)) ||
                            (!verifiesEach && failed(verify(module))) ||
                            (done && failed(done(stage)))))
      return failure();
  }
  return success();
}

} // namespace mlir::fp8
