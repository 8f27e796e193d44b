//===- Supported.h - The ops and types that the compiler takes --*- C++ -*-===//

#ifndef FP8_LIB_RAISE_SUPPORTED_H
#define FP8_LIB_RAISE_SUPPORTED_H

#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {

/// Names the first tensor of `func` that is too large to be worked on. Patterns
/// take time and memory by the dimension and the element, so it comes first.
LogicalResult checkSizes(func::FuncOp func);

/// Why `type` cannot be compiled, or nothing.
std::string findTypeFault(Type type);

/// Names each op of `func` that cannot be compiled. Marks `func` as local if it
/// holds an op that works on shards.
LogicalResult checkBody(func::FuncOp func);

} // namespace mlir::fp8

#endif // FP8_LIB_RAISE_SUPPORTED_H
