//===- PlainAttention.h - The parts of attention's plain form ---*- C++ -*-===//
//
// Heads are viewed as [key heads, group], so that a group's queries are rows of
// one product with their keys, which are never repeated.
//
//===----------------------------------------------------------------------===//

#ifndef FP8_LIB_FUSION_PLAINATTENTION_H
#define FP8_LIB_FUSION_PLAINATTENTION_H

#include "fp8/Dialect/Builders.h"

namespace mlir::fp8 {

/// In the body of a generic: whether causality shows the current key to the
/// current query, if the first query stands at `start`.
Value isInSight(LocBuilder &b, unsigned queryLoop, unsigned keyLoop,
                Value start, std::optional<int64_t> window);

/// Builds in front of an `fp8.attention` or an `fp8.attention_grad`.
class PlainAttention {
public:
  template <typename Op>
  explicit PlainAttention(Op op)
      : b(op.getLoc(), op), query(op.getQuery()), key(op.getKey()),
        value(op.getValue()), mask(op.getMask()), position(op.getPosition()),
        scale(op.getScale().convertToFloat()), isCausal(op.getCausal()),
        window(op.getWindow()) {}

  Value emitResult();

  /// Those of the query, the key, the value and, if `ofMask`, the mask.
  SmallVector<Value> emitGradients(Value resultGradient, bool ofMask);

private:
  /// Those of the scores come first, in their order.
  enum Loop : unsigned { Batch, KeyHead, Group, Query, Key, Depth, NumLoops };
  static constexpr Loop kQueryLoops[] = {Batch, Query, KeyHead, Group, Depth};
  static constexpr Loop kKeyLoops[] = {Batch, Key, KeyHead, Depth};
  static constexpr Loop kScoreLoops[] = {Batch, KeyHead, Group, Query, Key};

  Value groupHeads(Value tensor);
  Value contract(Value lhs, ArrayRef<Loop> lhsLoops, Value rhs,
                 ArrayRef<Loop> rhsLoops, ArrayRef<Loop> resultLoops);
  Value roundTo(Value sums, ArrayRef<int64_t> shape);

  Access accessMask();
  Value sumOverMask(Value scoreGradient);
  Value emitScores();
  Access foldKeys(Value scores, arith::AtomicRMWKind kind, float identity);
  Value softmax(Value scores, Type element);

  LocBuilder b;
  Value query, key, value, mask, position;
  float scale;
  bool isCausal;
  std::optional<int64_t> window;
};

} // namespace mlir::fp8

#endif // FP8_LIB_FUSION_PLAINATTENTION_H
