//===- Analysis.h - Questions that several stages ask -----------*- C++ -*-===//

#ifndef FP8_DIALECT_ANALYSIS_H
#define FP8_DIALECT_ANALYSIS_H

#include "fp8/Dialect/Program.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::fp8 {

/// The operands of `op`, and the values that its regions capture.
SmallVector<Value> getAllOperands(Operation *op);

/// False for the operand of a linalg op that only gives a shape.
bool isRead(OpOperand &operand);

/// Bounds on `index`, whose dimensions run from 0 up to `extents`. It may
/// multiply and divide only by constants, and divide only by positive ones.
struct IndexRange {
  int64_t min, max;
};
IndexRange getIndexRange(AffineExpr index, ArrayRef<int64_t> extents);

/// The constant that fills `value`, or null.
TypedAttr getSplatValue(Value value);
bool isZeros(Value value);

/// Whether `op` makes a tensor out of nothing: empty, filled or constant.
bool isSourceless(Operation *op);

/// How the body of a reduction with one result folds a value into it.
struct Fold {
  arith::AtomicRMWKind kind;
  /// The value folded in; it does not depend on the accumulator.
  Value term;
};

/// Nothing unless the order of the reduction is free.
std::optional<Fold> matchFold(linalg::LinalgOp op);

/// Whether the body sums the products of its two inputs, perhaps widened.
bool isContraction(linalg::LinalgOp op);

/// The results that depend on weights alone, and are worth computing once.
/// The answer depends on no shape, so all classes of ranks agree on it.
DenseSet<Value> findFrozenValues(func::FuncOp func);

/// The same, counting weights that change from call to call too.
DenseSet<Value> findWeightValues(func::FuncOp func);

/// The roots among the ops of `func`, and all that depend on one.
DenseSet<Operation *> findDependents(func::FuncOp func,
                                     function_ref<bool(Operation *)> isRoot);

/// Moves before `anchor` all that `ops` need and that stands after it. None of
/// `ops` stands before it.
void hoistOperands(ArrayRef<Operation *> ops, Operation *anchor);

/// Erases the ops whose results nothing needs.
void eraseDeadOps(func::FuncOp func);

/// Where a split of one dimension would spread, by the ops' sharding rules.
struct DimTrace {
  using Dim = std::pair<Value, unsigned>;

  /// The chunk that each dimension reached would be dealt out in.
  llvm::MapVector<Dim, int64_t> chunks;
  /// Whether some op would need the dimension whole.
  bool isBlocked = false;
  /// If not 1, a chunk this many times larger would spread further.
  int64_t missingMultiple = 1;
  /// The ratio in which slices cut up the seed's dimension, or null.
  DenseI64ArrayAttr parts;

  /// The first dimension of `value` that was reached.
  std::optional<unsigned> findDim(Value value) const;
};

enum class Spread {
  /// Only from operands to results.
  Forwards,
  BothWays,
  /// Also between a fused layer's output and the slices that cut it into parts;
  /// but not into the backward pass.
  AcrossParts
};

DimTrace traceDims(ArrayRef<DimTrace::Dim> seeds, int64_t chunk,
                   Spread spread = Spread::BothWays);

/// Follows dimension 0 of the inputs, cut into `groups` as torch.chunk does.
DimTrace traceBatch(func::FuncOp func, int64_t groups);

} // namespace mlir::fp8

#endif // FP8_DIALECT_ANALYSIS_H
