//===- History.h - The amax histories of delayed scaling --------*- C++ -*-===//

#ifndef FP8_LIB_QUANTIZE_HISTORY_H
#define FP8_LIB_QUANTIZE_HISTORY_H

#include "fp8/Dialect/Builders.h"
#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {

/// One function's histories: state with the latest amaxes, newest first, of
/// each layer's input and of its output's gradient.
class Histories {
public:
  explicit Histories(func::FuncOp func);

  /// The amax by which to scale an operand of `op`, given its present `amax`.
  Value delay(LocBuilder &b, LinearOp op, bool isLhs, Value amax,
              int64_t length);

  /// Returns each history's next value from the function.
  void advance();

private:
  struct History {
    BlockArgument state;
    /// What this call adds: the maximum over batch groups, tensors and ranks.
    SmallVector<Value> amaxes;
  };

  size_t find(LinearOp op, bool isGradient, Value tensor, int64_t length);

  func::FuncOp func;
  DenseSet<Operation *> backward;
  SmallVector<History> histories;
  llvm::StringMap<size_t> byName;
  /// Layers that read one tensor share a history, and so their cast.
  DenseMap<std::pair<Value, unsigned>, size_t> byTensor;
};

} // namespace mlir::fp8

#endif // FP8_LIB_QUANTIZE_HISTORY_H
