//===- Localize.h - Fits one op to a rank's shards --------------*- C++ -*-===//

#ifndef FP8_LIB_PARALLEL_LOCALIZE_H
#define FP8_LIB_PARALLEL_LOCALIZE_H

#include "fp8/Dialect/Builders.h"

namespace mlir::fp8 {

/// `local` is a copy of `whole` with the types of one rank's shards. Mends what
/// else in it speaks of the whole tensors, and returns its results, or what
/// replaces them.
SmallVector<Value> localizeOp(Operation *whole, Operation *local);

} // namespace mlir::fp8

#endif // FP8_LIB_PARALLEL_LOCALIZE_H
