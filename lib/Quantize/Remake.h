//===- Remake.h - Activations that need not be kept -------------*- C++ -*-===//

#ifndef FP8_LIB_QUANTIZE_REMAKE_H
#define FP8_LIB_QUANTIZE_REMAKE_H

#include "fp8/Dialect/Analysis.h"

namespace mlir::fp8 {

/// A norm's result, or the product in a SwiGLU, follows element by element from
/// what the backward pass receives anyway. It can make their codes again.
class Remaker {
public:
  /// `quantized` are the barriers that will give way to codes.
  Remaker(func::FuncOp func, const DenseSet<Value> &quantized);

  bool canRemake(Value activation) const;

  /// Builds in the backward pass.
  Value remake(OpBuilder &b, Value activation) const;

private:
  /// Whether the backward pass may receive `tensor` for the sake of
  /// `activation`.
  bool isFree(Value tensor, Value activation) const;

  /// The ops that lead to `activation`, in their order; none if they start from
  /// a tensor that is not free.
  SetVector<Operation *> findSteps(Value activation) const;

  DenseSet<Value> kept, weights;
};

} // namespace mlir::fp8

#endif // FP8_LIB_QUANTIZE_REMAKE_H
