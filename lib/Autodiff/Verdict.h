//===- Verdict.h - Whether a step is taken, and how far ---------*- C++ -*-===//

#ifndef FP8_LIB_AUTODIFF_VERDICT_H
#define FP8_LIB_AUTODIFF_VERDICT_H

#include "fp8/Dialect/Builders.h"
#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {

/// Tensors of one element.
struct Verdict {
  Value isTaken;
  /// How many steps were taken before this one.
  Value steps;
  /// The factor for all gradients; null if their norm has no limit.
  Value clipping;
};

/// Also gives `func` the gradients' norm as an output, and the counts of steps
/// taken and skipped as state. A `maxNorm` of 0 is no limit.
Verdict judgeStep(LocBuilder &b, func::FuncOp func, ArrayRef<Value> gradients,
                  double maxNorm);

} // namespace mlir::fp8

#endif // FP8_LIB_AUTODIFF_VERDICT_H
