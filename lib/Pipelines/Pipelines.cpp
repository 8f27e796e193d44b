//===- Pipelines.cpp - The compiler's stages, in order --------------------===//

#include "fp8/Pipelines.h"
#include "fp8/Codegen.h"
#include "mlir/Dialect/Func/Extensions/InlinerExtension.h"
#include "mlir/Dialect/Tensor/IR/TensorInferTypeOpInterfaceImpl.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::fp8 {

void buildRaise(OpPassManager &passes) {
  // Upstream's canonicalizer stays out of all stages: it makes ops that they
  // do not take, and treats classes of ranks differently.
  passes.addPass(createInlinerPass({}, [](OpPassManager &) {}));
  passes.addPass(createSymbolDCEPass());
  passes.addPass(createNormalize());
  passes.addPass(createCheckInput());
  passes.addPass(createRaiseLinears());
  passes.addPass(createCSEPass());
}

void buildTrain(OpPassManager &passes, const TrainingOptions &options) {
  bool hasOptimizer = !options.optimizer.empty();
  if (hasOptimizer || !options.paramDtype.empty())
    passes.addPass(createMixPrecision({options.paramDtype}));
  if (options.backward || (hasOptimizer && options.optimizer != "none"))
    passes.addPass(createDifferentiate(
        {!options.backward, options.recompute, options.reduceDtype}));
  // Either pass may give a port a name that the model has taken.
  passes.addPass(createCheckInput());
  if (hasOptimizer)
    passes.addPass(
        createAddOptimizer({options.optimizer, options.clipGradNorm}));
  passes.addPass(createCheckInput());
  passes.addPass(createCSEPass());
}

void buildParallelize(OpPassManager &passes, const PlanOptions &options,
                      bool fsdp, StringRef wire) {
  // Only a function that does not train can still be cut.
  passes.addPass(createCutStages({options.mesh}));
  passes.addPass(createPlan(options));
  passes.addPass(createJoinStages());
  passes.addPass(createPropagate());
  passes.addPass(createShardWeights({fsdp, options.perReplica}));
  passes.addPass(createPropagate());
  passes.addPass(createCastBeforeGather());
  passes.addPass(createPropagate());
  passes.addPass(createSplitBackward());
  passes.addPass(createPartition());
  passes.addPass(createUnrollMicrobatches());
  passes.addPass(createFormReduceScatters());
  passes.addPass(createChooseWires({wire.str()}));
  passes.addPass(createSplitStages());
  passes.addPass(createMergeCollectives());
}

void buildFuse(OpPassManager &passes, StringRef target, bool fuse,
               bool plainAttention, int64_t pieces) {
  passes.addPass(
      createExpandAttention({fuse && !plainAttention ? target.str() : ""}));
  passes.addPass(createFormBatchMatmuls());
  passes.addPass(createSinkTransposes());
  if (fuse)
    passes.addPass(createJoinMatmuls({target.str()}));
  passes.addPass(createCutCollectives({target.str(), pieces}));
  passes.addPass(createLegalizeMatmuls({target.str()}));
  passes.addPass(createHoistFrozen());
  if (fuse) {
    passes.addPass(createHoistTransposes());
    passes.addPass(createCarryMaxima());
  }
  passes.addPass(createLegalizeCollectives());
  passes.addPass(createLowerWires());
  passes.addPass(createLowerToGeneric());
  passes.addPass(createCSEPass());
  passes.addPass(createSplitReductions());
  passes.addPass(createFormKernels({fuse}));
}

void buildSchedule(OpPassManager &passes, int64_t overlapMemory) {
  passes.addPass(createOverlap({overlapMemory}));
  passes.addPass(createPlaceResults());
  passes.addPass(createInsertWaits());
  passes.addPass(createPlanMemory());
}

void buildCodegen(OpPassManager &passes, bool isGpu) {
  passes.addPass(isGpu ? createMapToGpu() : createMapToCpu());
  passes.addPass(createExpandNarrowFloats());
  // Only within kernels: merging two launches would break the memory plan.
  (isGpu ? passes.nest<gpu::GPUModuleOp>() : passes.nest<ModuleOp>())
      .addPass(createCSEPass());
}

void registerDialects(DialectRegistry &registry) {
  registry
      .insert<Fp8Dialect, affine::AffineDialect, arith::ArithDialect,
              func::FuncDialect, gpu::GPUDialect, linalg::LinalgDialect,
              math::MathDialect, memref::MemRefDialect, NVVM::NVVMDialect,
              scf::SCFDialect, tensor::TensorDialect, vector::VectorDialect>();
  func::registerInlinerExtension(registry);
  tensor::registerInferTypeOpInterfaceExternalModels(registry);
  registerUpstreamShardingRules(registry);
  registerGradientRules(registry);
  registerCodegenDialects(registry);
}

namespace {

#define GEN_PASS_REGISTRATION
#include "fp8/Passes.h.inc"

struct ParallelizeFlags : PassPipelineOptions<ParallelizeFlags> {
  Option<std::string> mesh{*this, "mesh", llvm::cl::desc("Axis sizes")};
  Option<std::string> plan{*this, "plan",
                           llvm::cl::desc("auto, or styles by layer"),
                           llvm::cl::init("auto")};
  Option<bool> sequenceParallel{*this, "sequence-parallel",
                                llvm::cl::desc("Split tokens over tp")};
  Option<int64_t> microbatches{
      *this, "microbatches", llvm::cl::desc("Parts of the batch, run in turn"),
      llvm::cl::init(1)};
  Option<bool> perReplica{*this, "per-replica",
                          llvm::cl::desc("The inputs are one dp replica's")};
  Option<bool> fsdp{*this, "fsdp",
                    llvm::cl::desc("Store trained weights split over dp"),
                    llvm::cl::init(true)};
  Option<std::string> wire{*this, "wire",
                           llvm::cl::desc("f16, bf16, e4m3 or e5m2")};
};

struct TrainFlags : PassPipelineOptions<TrainFlags> {
  Option<std::string> optimizer{
      *this, "optimizer",
      llvm::cl::desc(
          "sgd, momentum, adam or adamw; by default, gradients are results")};
  Option<std::string> paramDtype{*this, "param-dtype",
                                 llvm::cl::desc("f32, bf16 or f16")};
  Option<std::string> reduceDtype{*this, "reduce-dtype",
                                  llvm::cl::desc("f32, bf16 or f16")};
  Option<std::string> recompute{*this, "recompute",
                                llvm::cl::desc("Blocks to run again")};
  Option<double> clipGradNorm{*this, "clip-grad-norm",
                              llvm::cl::desc("The largest global norm")};
};

struct FuseFlags : PassPipelineOptions<FuseFlags> {
  Option<std::string> target{*this, "target",
                             llvm::cl::desc("cpu, sm_89, sm_90 or sm_100"),
                             llvm::cl::init("cpu")};
  Option<bool> fuse{*this, "fuse",
                    llvm::cl::desc("Off: one kernel for each op"),
                    llvm::cl::init(true)};
};

} // namespace

void registerPassesAndPipelines() {
  registerFp8Passes();
  registerTransformsPasses();
  PassPipelineRegistration<>(
      "fp8-raise", "Checks the input and finds its layers", buildRaise);
  PassPipelineRegistration<TrainFlags>(
      "fp8-autodiff", "Adds the backward pass, and an optimizer",
      [](OpPassManager &passes, const TrainFlags &flags) {
        buildTrain(passes,
                   {flags.optimizer, flags.optimizer.empty(), flags.paramDtype,
                    flags.reduceDtype, flags.recompute, flags.clipGradNorm});
      });
  PassPipelineRegistration<ParallelizeFlags>(
      "fp8-parallelize", "Rewrites functions for the shards of a mesh",
      [](OpPassManager &passes, const ParallelizeFlags &flags) {
        buildParallelize(passes,
                         {flags.mesh, flags.plan, flags.sequenceParallel,
                          flags.microbatches, flags.perReplica},
                         flags.fsdp, flags.wire);
      });
  PassPipelineRegistration<FuseFlags>(
      "fp8-fuse", "Leaves kernels, matmuls and collectives",
      [](OpPassManager &passes, const FuseFlags &flags) {
        buildFuse(passes, flags.target, flags.fuse);
      });
  PassPipelineRegistration<>(
      "fp8-schedule", "Places waits and memory",
      [](OpPassManager &passes) { buildSchedule(passes); });
  PassPipelineRegistration<>(
      "fp8-codegen-cpu", "Makes kernels vector code",
      [](OpPassManager &passes) { buildCodegen(passes, false); });
  PassPipelineRegistration<>(
      "fp8-codegen-gpu", "Makes kernels GPU code",
      [](OpPassManager &passes) { buildCodegen(passes, true); });
}

} // namespace mlir::fp8
