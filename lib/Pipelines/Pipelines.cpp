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

void buildParallelize(OpPassManager &passes, const PlanOptions &options) {
  passes.addPass(createPlan(options));
  passes.addPass(createPropagate());
  passes.addPass(createCastBeforeGather());
  passes.addPass(createPropagate());
  passes.addPass(createPartition());
  passes.addPass(createFormReduceScatters());
  passes.addPass(createMergeCollectives());
}

void buildFuse(OpPassManager &passes, StringRef target, bool fuse) {
  if (target != "cpu" || !fuse)
    passes.addPass(createExpandAttention());
  passes.addPass(createFormBatchMatmuls());
  passes.addPass(createLegalizeMatmuls({target.str()}));
  passes.addPass(createHoistFrozen());
  passes.addPass(createLegalizeCollectives());
  passes.addPass(createLowerToGeneric());
  passes.addPass(createCSEPass());
  passes.addPass(createSplitReductions());
  passes.addPass(createFormKernels({fuse}));
}

void buildSchedule(OpPassManager &passes) {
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
  PassPipelineRegistration<ParallelizeFlags>(
      "fp8-parallelize", "Rewrites functions for the shards of a mesh",
      [](OpPassManager &passes, const ParallelizeFlags &flags) {
        buildParallelize(passes,
                         {flags.mesh, flags.plan, flags.sequenceParallel});
      });
  PassPipelineRegistration<FuseFlags>(
      "fp8-fuse", "Leaves kernels, matmuls and collectives",
      [](OpPassManager &passes, const FuseFlags &flags) {
        buildFuse(passes, flags.target, flags.fuse);
      });
  PassPipelineRegistration<>("fp8-schedule", "Places waits and memory",
                             buildSchedule);
  PassPipelineRegistration<>(
      "fp8-codegen-cpu", "Makes kernels vector code",
      [](OpPassManager &passes) { buildCodegen(passes, false); });
  PassPipelineRegistration<>(
      "fp8-codegen-gpu", "Makes kernels GPU code",
      [](OpPassManager &passes) { buildCodegen(passes, true); });
}

} // namespace mlir::fp8
