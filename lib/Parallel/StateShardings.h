//===- StateShardings.h - One sharding for each state -----------*- C++ -*-===//

#ifndef FP8_LIB_PARALLEL_STATESHARDINGS_H
#define FP8_LIB_PARALLEL_STATESHARDINGS_H

#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {

/// By name. All functions hold a state in the same memory, and so must agree.
using StateShardings = llvm::StringMap<ShardingAttr>;

/// Those that some function states. It is an error if two differ.
FailureOr<StateShardings> collectStateShardings(ModuleOp module);

} // namespace mlir::fp8

#endif // FP8_LIB_PARALLEL_STATESHARDINGS_H
