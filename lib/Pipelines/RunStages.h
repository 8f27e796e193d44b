//===- RunStages.h - Takes a module through the stages ----------*- C++ -*-===//

#ifndef FP8_LIB_PIPELINES_RUNSTAGES_H
#define FP8_LIB_PIPELINES_RUNSTAGES_H

#include "fp8/Compile.h"
#include "fp8/Dialect/Options.h"

namespace mlir::fp8 {

enum class Stage {
  Raise,
  Train,
  Quantize,
  Parallelize,
  Fuse,
  Schedule,
  Codegen
};

/// What its dump is called.
StringRef getDumpName(Stage stage);

/// The target that `options` ask for, or else the one that `module` has.
FailureOr<Target> findTarget(ModuleOp module, const CompileOptions &options);

/// Runs the stages up to `last`, and calls `done` after each that applies.
LogicalResult runStages(ModuleOp module, const CompileOptions &options,
                        Stage last,
                        function_ref<LogicalResult(Stage)> done = {});

/// `options` with the mesh, microbatches and recomputation that should run
/// fastest on `options.ranks`, within `options.memory`.
FailureOr<CompileOptions> chooseArrangement(ModuleOp module,
                                            const CompileOptions &options);

/// Those three, as flags.
std::string describeArrangement(const CompileOptions &options);

} // namespace mlir::fp8

#endif // FP8_LIB_PIPELINES_RUNSTAGES_H
