//===- Lifetimes.h - When a function holds which memory ---------*- C++ -*-===//

#ifndef FP8_LIB_COST_LIFETIMES_H
#define FP8_LIB_COST_LIFETIMES_H

#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {

/// An intermediate tensor of a fused function.
struct Lifetime {
  Value value;
  int64_t bytes;
  /// The positions of the first and last op during which it is in use.
  unsigned first, last;
};

/// The pieces of an `fp8.join` have none of their own.
SmallVector<Lifetime> findLifetimes(func::FuncOp func);

/// The bytes of intermediate tensors in use during each op.
std::vector<int64_t> findLiveBytes(func::FuncOp func);

/// What a rank holds throughout a call: its parts of the tensors that `func`
/// takes and gives, and constants.
int64_t getResidentBytes(func::FuncOp func);

/// The most that a rank holds in a call of a scheduled function: that, the
/// arena, and what has been prepared for other entry points.
int64_t getPeakBytes(func::FuncOp func);

} // namespace mlir::fp8

#endif // FP8_LIB_COST_LIFETIMES_H
