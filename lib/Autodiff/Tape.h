//===- Tape.h - What a gradient rule reads and writes -----------*- C++ -*-===//

#ifndef FP8_LIB_AUTODIFF_TAPE_H
#define FP8_LIB_AUTODIFF_TAPE_H

#include "fp8/Dialect/Builders.h"
#include "fp8/Dialect/Program.h"

#include <map>

namespace mlir::fp8 {

/// One function's backward pass, as it is being written. It visits the forward
/// ops from last to first, and calls the rule of each that has a gradient.
///
/// A rule never reads a forward tensor directly: it takes `recall` or `keep` of
/// it, and of no more than it needs, since that is what stays in memory.
class Tape {
public:
  /// The ops of each block that is to be recomputed, with that block's name.
  using Blocks = DenseMap<Operation *, StringRef>;

  /// Gradients flow to what depends on `sources`, other than through a detach.
  Tape(func::FuncOp func, ArrayRef<Value> sources, const Blocks &blocks);

  /// Stands at the end of the function, with the location of the op visited.
  LocBuilder &getBuilder() { return b; }

  bool needsGradient(Value tensor) const { return active.contains(tensor); }

  /// The sum of all that was added, in the tensor's type; null if nothing was.
  Value getGradient(Value tensor);

  /// `term` has the tensor's shape, and any type of float.
  void addGradient(Value tensor, Value term);

  /// Adds to a `run` of one dimension. Runs that cut the tensor up exactly are
  /// concatenated, which keeps the parts of a fused layer split.
  void addGradient(Value tensor, unsigned dim, Interval run, Value term);

  /// A forward tensor, computed again if that is cheap or was asked for.
  Value recall(Value tensor);

  /// The same for an operand of a product, which is recomputed only if that was
  /// asked for: its float8 copy takes less than what it is made from.
  Value keep(Value tensor);

  /// Runs the rules. `finished` is called for each source as soon as nothing
  /// more will be added to its gradient.
  LogicalResult rewind(function_ref<void(Value)> finished);

private:
  /// The products' terms are added up first. They may be partial sums, which
  /// then cost one exchange.
  struct Terms {
    Value products, others;
    /// By dimension and run.
    std::map<std::pair<unsigned, Interval>, Value> runs;
  };

  void weigh(Value tensor);
  Value recompute(Value tensor);
  void joinRuns(Value tensor);

  LocBuilder b;
  SmallVector<Operation *> forward;
  SmallVector<Value> sources;
  DenseSet<Value> active, weights, insideBlocks;
  DenseMap<Value, int64_t> cheap;
  DenseMap<Value, Terms> terms;
  DenseMap<Value, Value> received;
  IRMapping recomputed;
};

/// The rule of all structured ops.
LogicalResult emitStructuredGradients(linalg::LinalgOp op, Tape &tape);

} // namespace mlir::fp8

#endif // FP8_LIB_AUTODIFF_TAPE_H
