//===- Layout.h - How one op is spread over the mesh ------------*- C++ -*-===//

#ifndef FP8_LIB_PARALLEL_LAYOUT_H
#define FP8_LIB_PARALLEL_LAYOUT_H

#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {

/// The splits of an op's factors. It only ever holds splits that all of the
/// op's tensors can follow, so the op can always run on their shards.
class Layout {
public:
  Layout(const ShardingRule &rule, const Mesh &mesh)
      : rule(rule), mesh(mesh), splits(rule.factors.size()),
        isSettled(rule.factors.size()) {}

  /// Takes on as much of a tensor's sharding as fits with what it has.
  void adopt(const ShardingRule::Dims &dims, ShardingAttr sharding);

  /// Lets no later tensor split these dimensions further.
  void settle(const ShardingRule::Dims &dims);

  ShardingAttr getOperandSharding(MLIRContext *context, unsigned index) const {
    return project(context, rule.operands[index], /*isResult=*/false);
  }
  ShardingAttr getResultSharding(MLIRContext *context, unsigned index) const {
    return project(context, rule.results[index], /*isResult=*/true);
  }

private:
  /// Null if a tensor with `dims` cannot follow the splits.
  ShardingAttr project(MLIRContext *context, const ShardingRule::Dims &dims,
                       bool isResult) const;
  bool tryAppend(int factor, Split split);

  const ShardingRule &rule;
  const Mesh &mesh;
  /// By factor, outermost first, with chunks counted in its elements.
  SmallVector<SmallVector<Split, 2>> splits;
  llvm::SmallBitVector isSettled;
  SmallVector<StringAttr> usedAxes;
};

/// How many parts `split` has if all are equal: 1 if it has none, 0 if they
/// differ.
int64_t countEqualParts(const Split &split);

/// What a result can keep of `sharding`: no partial sums, and one split inside
/// that of the microbatches, since they become its parts.
ShardingAttr fitToResult(ShardingAttr sharding);

/// The sharding that propagation has recorded for `value`, or null.
ShardingAttr getRecordedSharding(Value value);

/// Reports an error unless every tensor of `func` has one.
LogicalResult checkPropagated(func::FuncOp func);

} // namespace mlir::fp8

#endif // FP8_LIB_PARALLEL_LAYOUT_H
