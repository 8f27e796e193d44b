//===- Dropout.h - Dropout as arithmetic on positions -----------*- C++ -*-===//

#ifndef FP8_LIB_RAISE_DROPOUT_H
#define FP8_LIB_RAISE_DROPOUT_H

#include "fp8/Dialect/Ops.h"

namespace mlir::fp8 {

/// Leaves a generic, which later stages differentiate, split and recompute as
/// they do any other.
LogicalResult expandDropout(DropoutOp op, PatternRewriter &rewriter);

} // namespace mlir::fp8

#endif // FP8_LIB_RAISE_DROPOUT_H
