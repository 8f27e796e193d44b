//===- LayerShardings.cpp - How each layer came out spread ----------------===//

#include "Parallel/LayerShardings.h"
#include "Parallel/Layout.h"
#include "Parallel/Styles.h"

namespace mlir::fp8 {

void LayerShardings::record(Operation *layer) {
  auto remember = [&](StringRef name, Product product, Value operand) {
    shardings.try_emplace({name, product, getShape(operand)},
                          getRecordedSharding(operand));
  };
  Value weight = getWeight(layer).get();
  if (auto product = dyn_cast<ProductOpInterface>(layer)) {
    remember(product.getLayer(), Product::InputGrad, product.getLhs());
    remember(product.getLayer(), Product::WeightGrad, weight);
  } else {
    remember(cast<EmbeddingOp>(layer).getLayer(), Product::Forward, weight);
  }

  StringRef style = "replicated";
  for (const Split &split : getRecordedSharding(weight).getSplits())
    style = split.dim == getWeightDim(layer, Style::Colwise) ? "colwise"
                                                             : "rowwise";
  reportLayer(layer, "style", style);
}

ShardingAttr LayerShardings::suggestResult(Operation *op) const {
  if (auto table = dyn_cast<EmbeddingGradOp>(op))
    return shardings.lookup(
        {table.getLayer(), Product::Forward, getShape(table)});
  auto product = dyn_cast<ProductOpInterface>(op);
  if (!product || product.getProduct() == Product::Forward)
    return {};
  return shardings.lookup(
      {product.getLayer(), product.getProduct(), getShape(op->getResult(0))});
}

} // namespace mlir::fp8
