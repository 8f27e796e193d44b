//===- Scatter.h - Gradients of reads at computed places --------*- C++ -*-===//

#ifndef FP8_LIB_AUTODIFF_SCATTER_H
#define FP8_LIB_AUTODIFF_SCATTER_H

#include "Autodiff/Replay.h"

namespace mlir::fp8 {

/// The gradient of the element that one iteration read.
using TermFn = function_ref<Real(Replay &)>;

/// The gradient, in `wide`, of the tensor that a linalg op reads as `operand`,
/// or through an `extract` in its body.
Value scatterToOperand(OpOperand &operand, Tape &tape, Type wide,
                       TermFn getTerm);
Value scatterToExtracted(tensor::ExtractOp extract, Tape &tape, Type wide,
                         TermFn getTerm);

} // namespace mlir::fp8

#endif // FP8_LIB_AUTODIFF_SCATTER_H
