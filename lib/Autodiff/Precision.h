//===- Precision.h - The types that weights and gradients take --*- C++ -*-===//

#ifndef FP8_LIB_AUTODIFF_PRECISION_H
#define FP8_LIB_AUTODIFF_PRECISION_H

#include "fp8/Dialect/Builders.h"
#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {

/// Reads f32, bf16 or f16, and gives null for no name. Blames `option`.
FailureOr<Type> parseDtype(StringRef name, StringRef option,
                           MLIRContext *context);

/// `tensor` in the narrower type that it was widened from, before or after
/// being rearranged; otherwise `tensor` itself.
Value undoWidening(LocBuilder &b, Value tensor);

/// Whether `argument` is a parameter of floats that is not frozen.
bool isTrainable(BlockArgument argument);

} // namespace mlir::fp8

#endif // FP8_LIB_AUTODIFF_PRECISION_H
