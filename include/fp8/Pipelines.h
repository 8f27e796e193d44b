//===- Pipelines.h - The compiler's stages, in order ------------*- C++ -*-===//

#ifndef FP8_PIPELINES_H
#define FP8_PIPELINES_H

#include "fp8/Compile.h"
#include "fp8/Dialect/Options.h"
#include "fp8/Passes.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::fp8 {

// Quantization is a single pass: createQuantize.
void buildRaise(OpPassManager &passes);
void buildTrain(OpPassManager &passes, const TrainingOptions &options);
void buildParallelize(OpPassManager &passes, const PlanOptions &options,
                      bool fsdp, StringRef wire);
void buildFuse(OpPassManager &passes, StringRef target, bool fuse,
               bool plainAttention = false, int64_t pieces = 0);
void buildSchedule(OpPassManager &passes, int64_t overlapMemory = -1);
void buildCodegen(OpPassManager &passes, bool isGpu);

/// Every dialect that any stage reads or writes.
void registerDialects(DialectRegistry &registry);

/// Makes all passes and stages available by name.
void registerPassesAndPipelines();

} // namespace mlir::fp8

#endif // FP8_PIPELINES_H
