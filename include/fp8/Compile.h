//===- Compile.h - From an MLIR file to a program ---------------*- C++ -*-===//

#ifndef FP8_COMPILE_H
#define FP8_COMPILE_H

#include <cstdint>
#include <string>
#include <vector>

namespace mlir::fp8 {

/// What the autodiff stage adds; docs/training-programs.md describes it.
struct TrainingOptions {
  /// Empty: no step.
  std::string optimizer;
  bool backward = false;
  std::string paramDtype, reduceDtype, recompute;
  double clipGradNorm = 0;

  bool trains() const { return backward || !optimizer.empty(); }
};

/// The flags of fp8-compile; docs/commands.md describes them.
struct CompileOptions {
  std::string input, output, report, dumpDir;
  /// Empty: the CPU, or the target that the input has been fused for.
  std::string target;
  std::string recipe = "tensorwise", skip;
  /// 0: the recipe's own.
  int64_t groupSize = 0;
  std::string mesh, plan = "auto", splitAt;
  /// Empty: collectives carry their own types.
  std::string wire;
  bool sequenceParallel = false;
  bool globalScales = false;
  bool fuse = true;
  bool plainAttention = false;
  TrainingOptions training;
  bool fsdp = true;
  bool perReplica = false;
  int64_t microbatches = 1;
  /// If not 0, the compiler picks a mesh of this size.
  int64_t ranks = 0;
  /// The bytes that a rank may use. 0: no limit, or with `ranks` the target's.
  int64_t memory = 0;
  /// Negative bytes, or 0 pieces: as the compiler sees fit.
  int64_t overlapMemory = -1, overlapPieces = 0;
};

/// The names that `CompileOptions::recipe` may hold.
std::vector<std::string> getRecipeNames();

/// Returns false after printing errors; no output file is then written.
bool compileFile(const CompileOptions &options);

} // namespace mlir::fp8

#endif // FP8_COMPILE_H
