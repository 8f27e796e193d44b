//===- Widen.h - Runs a kernel's scalar code on vectors ---------*- C++ -*-===//
//
// What the CPU and GPU mappings share. They differ only in which rows and lanes
// they give to a task or a thread.
//
//===----------------------------------------------------------------------===//

#ifndef FP8_LIB_CODEGEN_WIDEN_H
#define FP8_LIB_CODEGEN_WIDEN_H

#include "fp8/Dialect/Builders.h"

namespace mlir::fp8 {

/// What a loop over rows holds.
struct RowsSummary {
  explicit RowsSummary(ParallelOp rows);

  SmallVector<ParallelOp> laneLoops;
  /// The extent of the longest loop over lanes, or 1.
  int64_t lanes = 1;
  bool hasFolds = false;
  /// The side of the square tiles in which it can transpose; 1 if it does not.
  /// A row of a tile has at most 16 elements and `tileBytes`.
  /// With `mayOverlap`, it need not divide a long extent.
  int64_t getTile(int64_t tileBytes, bool mayOverlap = false) const;

  ParallelOp rows;
};

/// The values of the code around lane loops, for each of the rows in hand.
using RowValues = ArrayRef<IRMapping>;

/// Emits the body of `rows` for `count` rows from `first` on. Stores outside
/// lane loops happen only if `isLeader`. `emitLanes` returns a loop's results.
void emitRows(
    LocBuilder &b, ParallelOp rows, const IRMapping &outer, Value first,
    int64_t count, Value isLeader,
    function_ref<SmallVector<Value>(ParallelOp, RowValues)> emitLanes);

/// Emits the body of `loop` for `width` lanes, from `first` on, of each
/// row, and folds what it yields into the vectors `totals`. Several rows must
/// make a square tile, and cannot fold. A sum's total may be a scalar instead,
/// to which products are added without being rounded first.
SmallVector<Value> emitLaneStep(LocBuilder &b, ParallelOp loop, RowValues rows,
                                Value first, int64_t width, ValueRange totals);

/// Vectors from which `loop`'s folds start.
SmallVector<Value> createIdentities(LocBuilder &b, ParallelOp loop,
                                    int64_t width);

/// Folds the elements of a vector into one. A scalar is that already.
Value foldVector(LocBuilder &b, arith::AtomicRMWKind kind, Value vector);

} // namespace mlir::fp8

#endif // FP8_LIB_CODEGEN_WIDEN_H
