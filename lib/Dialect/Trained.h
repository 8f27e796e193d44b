//===- Trained.h - The ports that training leaves ---------------*- C++ -*-===//

#ifndef FP8_LIB_DIALECT_TRAINED_H
#define FP8_LIB_DIALECT_TRAINED_H

#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {

/// Whether `port` is a weight that may change from call to call.
inline bool isTrained(const Port &port) {
  return port.isWeight && port.role != Role::Param;
}

inline bool holdsTrainedWeights(func::FuncOp func) {
  return llvm::any_of(getPorts(func), isTrained);
}

/// The argument `w`, if result `index` is named `w.grad`; otherwise null.
inline BlockArgument findGradientSource(func::FuncOp func, unsigned index) {
  std::string name = getResultPort(func, index).name;
  StringRef stem = name;
  return stem.consume_back(".grad") ? findArgument(func, stem) : nullptr;
}

} // namespace mlir::fp8

#endif // FP8_LIB_DIALECT_TRAINED_H
