//===- LayerShardings.h - How each layer came out spread --------*- C++ -*-===//

#ifndef FP8_LIB_PARALLEL_LAYERSHARDINGS_H
#define FP8_LIB_PARALLEL_LAYERSHARDINGS_H

#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {

/// A layer's gradients should be spread as its operands were. That they follow
/// is what makes the backward pass of a colwise layer that of a rowwise one.
class LayerShardings {
public:
  /// Also reports the style of `layer`, whose operands have their shardings.
  void record(Operation *layer);

  /// For a gradient of a recorded layer's operand; otherwise null.
  ShardingAttr suggestResult(Operation *op) const;

private:
  /// The layer, the product that gives the gradient, and its shape. An
  /// embedding counts as a forward product.
  using Key = std::tuple<StringRef, Product, ArrayRef<int64_t>>;
  DenseMap<Key, ShardingAttr> shardings;
};

} // namespace mlir::fp8

#endif // FP8_LIB_PARALLEL_LAYERSHARDINGS_H
