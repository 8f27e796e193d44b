//===- Arrangements.h - Ways to put a model on some ranks -------*- C++ -*-===//

#ifndef FP8_LIB_COST_ARRANGEMENTS_H
#define FP8_LIB_COST_ARRANGEMENTS_H

#include "Cost/Machine.h"

namespace mlir::fp8 {

struct Arrangement {
  int64_t dp, tp, pp, microbatches;
  /// Globs of blocks, or empty.
  std::string recompute;
  /// Rough guesses, which serve only to put arrangements in order.
  double time, bytes;
};

struct ArrangementNeeds {
  int64_t ranks;
  bool trains, fsdp, sequenceParallel;
  /// If given, these are not chosen.
  std::optional<int64_t> microbatches;
  std::optional<std::string> recompute;
};

/// All arrangements of a raised module's `main`, fastest first.
std::vector<Arrangement> listArrangements(ModuleOp module,
                                          const Machine &machine,
                                          const ArrangementNeeds &needs);

} // namespace mlir::fp8

#endif // FP8_LIB_COST_ARRANGEMENTS_H
