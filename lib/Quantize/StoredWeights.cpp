//===- StoredWeights.cpp - Weights that are kept as codes -----------------===//
//
// Such a weight has one set of codes for all its products. The forward product
// multiplies by them. The input gradient sums across their blocks, so it widens
// them first.
//
//===----------------------------------------------------------------------===//

#include "Quantize/StoredWeights.h"
#include "fp8/Dialect/Analysis.h"

namespace mlir::fp8 {

/// The weight of `op` as codes, if it has or gets any.
static std::optional<Scaled> getCodes(LocBuilder &b, LinearOp op,
                                      const Recipe &recipe, int64_t groupSize) {
  auto barrier = op.getRhs().getDefiningOp<BarrierOp>();
  Value weight = barrier ? barrier.getInput() : op.getRhs();
  Scaled codes;
  if (auto stored = weight.getDefiningOp<DequantizeOp>()) {
    reportLayer(op, "recipe", "custom");
    codes = stored.getScaled();
  } else if (recipe.isWeightOnly()) {
    // The backward pass's cast is merged with the forward pass's.
    const Scheme &scheme = *recipe.forward.rhs;
    int64_t depth = recipe.hasGroups() && groupSize ? groupSize : scheme.depth;
    codes = scheme.apply(b, weight, {scheme.rows, depth});
  } else {
    return std::nullopt;
  }
  return mapTensors(codes, [&](Value tensor) -> Value {
    return barrier ? BarrierOp::create(b, tensor) : tensor;
  });
}

LogicalResult multiplyByStoredWeights(func::FuncOp func,
                                      const RecipeMap &recipes,
                                      int64_t groupSize) {
  bool changed = false;
  for (LinearOp op : llvm::to_vector(func.getOps<LinearOp>())) {
    const Recipe &recipe = *recipes.lookup(op.getLayer());
    if (op.getProduct() == Product::WeightGrad) {
      if (recipe.isWeightOnly() &&
          func->getParentOp()->hasAttr(attr::kOptimizer))
        return emitError(op.getLoc())
               << "the recipe " << recipe.name << " cannot train '"
               << op.getLayer()
               << "': freeze that weight, or give it a trainable recipe";
      if (recipe.isWeightOnly())
        reportNote(op,
                   "its weight wants a gradient, so it is quantized anew in "
                   "each call, and the gradient ignores the rounding");
      continue;
    }
    LocBuilder b(NameLoc::get(op.getLayerAttr(), op.getLoc()), op);
    std::optional<Scaled> weight = getCodes(b, op, recipe, groupSize);
    if (!weight)
      continue;
    if (op.getProduct() == Product::InputGrad)
      weight = {
          createDequantize(b, *weight, getElementTypeOrSelf(op.getRhs()))};
    op.replaceAllUsesWith(ScaledMatmulOp::create(b, op.getType(), op.getLayer(),
                                                 op.getProduct(), {op.getLhs()},
                                                 *weight, op.getBias())
                              .getResult());
    op.erase();
    changed = true;
  }
  if (changed)
    eraseDeadOps(func);
  return success();
}

} // namespace mlir::fp8
