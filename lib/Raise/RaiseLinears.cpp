//===- RaiseLinears.cpp - Finds the linear layers among linalg ops --------===//
//
// A contraction is a linear layer if one side is a weight, and each loop is
// one of three kinds: a token loop, which the weight does not read; an output
// feature, which the activation does not; or an input feature, summed over.
// Layouts do not matter: operands are transposed and flattened into the form
// that fp8.linear takes, and the result back.
//
//===----------------------------------------------------------------------===//

#include "fp8/Dialect/Analysis.h"
#include "fp8/Dialect/Builders.h"
#include "fp8/Passes.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_RAISELINEARS
#include "fp8/Passes.h.inc"

namespace {

/// The layer of the parameter that `value` is made from, without any sum.
std::optional<std::string> findLayer(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    Port port = getArgumentPort(argument);
    StringRef name = port.name;
    name.consume_back(".weight");
    return port.role == Role::Param ? std::optional(name.str()) : std::nullopt;
  }
  Operation *op = value.getDefiningOp();
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (isa<ProductOpInterface, EmbeddingOp>(op) ||
      (structured && structured.getNumReductionLoops() > 0))
    return std::nullopt;
  SetVector<Value> sources;
  for (Value operand : getAllOperands(op))
    if (!operand.getDefiningOp() || !isSourceless(operand.getDefiningOp()))
      sources.insert(operand);
  return sources.size() == 1 ? findLayer(sources[0]) : std::nullopt;
}

/// What `operand` reads, behind any transposes and, on request, broadcasts.
Access lookThrough(linalg::LinalgOp user, OpOperand *operand, bool broadcasts) {
  Access access(operand->get(), user.getMatchingIndexingMap(operand));
  while (auto op = access.tensor.getDefiningOp<linalg::LinalgOp>()) {
    if (op.getNumDpsInputs() != 1 || op->getNumResults() != 1 ||
        op.getNumReductionLoops() > 0 ||
        op.isScalar(op.getDpsInputOperand(0)) ||
        op.getBlock()->getTerminator()->getOperand(0) !=
            op.getRegionInputArgs()[0])
      break;
    AffineMap in = op.getIndexingMapsArray()[0];
    AffineMap out = op.getIndexingMapsArray()[1];
    if (!out.isPermutation() || !in.isProjectedPermutation(broadcasts) ||
        !(broadcasts || in.isPermutation()))
      break;
    access = {op.getDpsInputs()[0],
              in.compose(inversePermutation(out)).compose(access.map)};
  }
  return access;
}

/// The dimensions of `map` that `loops` index, in the order of `loops`.
SmallVector<int64_t> findDims(AffineMap map, ArrayRef<AffineExpr> loops) {
  return llvm::map_to_vector(loops, [&](AffineExpr loop) -> int64_t {
    return *map.getResultPosition(loop);
  });
}

/// Merges the first `count` dimensions into one if `mergeFront`, and the rest.
Value flatten(LocBuilder &b, Value tensor, unsigned count, bool mergeFront) {
  ArrayRef<int64_t> shape = getShape(tensor);
  SmallVector<int64_t> flat(shape.take_front(count));
  if (mergeFront)
    flat = {computeProduct(flat)};
  flat.push_back(computeProduct(shape.drop_front(count)));
  return createReshape(b, tensor, flat);
}

/// The vector that `access` repeats along every loop but `feature`, or null.
Value takeBias(LocBuilder &b, const Access &access, AffineExpr feature) {
  std::optional<unsigned> dim = access.map.getResultPosition(feature);
  if (!dim || getShape(access.tensor)[*dim] != getNumElements(access.tensor))
    return {};
  // With a single token, any matrix has a bias's shape.
  if (getShape(access.tensor).size() > 1 && !findLayer(access.tensor))
    return {};
  return createReshape(b, access.tensor, getNumElements(access.tensor));
}

LogicalResult raise(linalg::LinalgOp op, unsigned weightIndex,
                    PatternRewriter &rewriter) {
  Access weight = lookThrough(op, op.getDpsInputOperand(weightIndex), true);
  Access input = lookThrough(op, op.getDpsInputOperand(1 - weightIndex), false);
  OpOperand *init = op.getDpsInitOperand(0);
  AffineMap output = op.getMatchingIndexingMap(init);
  auto isWide = [](Value value) {
    Type type = getElementTypeOrSelf(value);
    return isa<RankedTensorType>(value.getType()) &&
           (type.isF32() || type.isBF16() || type.isF16());
  };
  if (!isWide(weight.tensor) || !isWide(input.tensor) || !isWide(init->get()) ||
      !input.map.isProjectedPermutation() || !output.isProjectedPermutation() ||
      !weight.map.isProjectedPermutation(/*allowZeroInResults=*/true))
    return failure();
  std::optional<std::string> layer = findLayer(weight.tensor);
  if (!layer)
    return failure();

  SmallVector<AffineExpr> tokens, outFeatures, inFeatures;
  for (AffineExpr loop : output.getResults())
    (input.map.getResultPosition(loop) ? tokens : outFeatures).push_back(loop);
  for (AffineExpr loop : input.map.getResults())
    if (!output.getResultPosition(loop))
      inFeatures.push_back(loop);
  auto features =
      llvm::to_vector(llvm::concat<AffineExpr>(outFeatures, inFeatures));
  if (outFeatures.empty() || inFeatures.size() != op.getNumReductionLoops() ||
      !llvm::all_of(features, [&](AffineExpr loop) {
        return weight.map.getResultPosition(loop).has_value();
      }))
    return failure();

  // The weight may have further dimensions, if they are of one element.
  SmallVector<int64_t> weightDims = findDims(weight.map, features);
  for (auto [dim, extent] : llvm::enumerate(getShape(weight.tensor))) {
    if (llvm::is_contained(weightDims, static_cast<int64_t>(dim)))
      continue;
    if (extent != 1)
      return failure();
    weightDims.insert(weightDims.begin(), dim);
  }

  LocBuilder b(op.getLoc(), rewriter);
  SmallVector<int64_t> inputDims = findDims(input.map, tokens);
  inputDims.append(findDims(input.map, inFeatures));
  Value x = flatten(b, createPermute(b, input.tensor, inputDims), tokens.size(),
                    /*mergeFront=*/false);
  Value w = flatten(b, createPermute(b, weight.tensor, weightDims),
                    weightDims.size() - inFeatures.size(), /*mergeFront=*/true);
  Value bias = outFeatures.size() == 1
                   ? takeBias(b, lookThrough(op, init, true), outFeatures[0])
                   : nullptr;

  RankedTensorType type = getTensorType(init->get());
  SmallVector<int64_t> shape(getShape(x));
  shape.back() = getShape(w).front();
  Value y = LinearOp::create(b, type.clone(shape), *layer, Product::Forward, x,
                             w, bias);
  SmallVector<int64_t> outputDims = findDims(output, tokens);
  outputDims.append(findDims(output, outFeatures));
  y = createReshape(b, y, applyPermutation(type.getShape(), outputDims));
  y = createPermute(b, y, invertPermutationVector(outputDims));
  if (!bias && !isZeros(init->get()))
    y = linalg::AddOp::create(b, {init->get(), y}, createEmpty(b, type))
            .getResult(0);
  rewriter.replaceOp(op, y);
  return success();
}

struct RaiseContraction : OpInterfaceRewritePattern<linalg::LinalgOp> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(linalg::LinalgOp op,
                                PatternRewriter &rewriter) const override {
    return success(isContraction(op) && (succeeded(raise(op, 1, rewriter)) ||
                                         succeeded(raise(op, 0, rewriter))));
  }
};

struct AbsorbBias : OpInterfaceRewritePattern<linalg::LinalgOp> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(linalg::LinalgOp op,
                                PatternRewriter &rewriter) const override {
    if (op.getNumDpsInputs() != 2 || op->getNumResults() != 1 ||
        !op.getIndexingMapsArray()[2].isIdentity())
      return failure();
    Value sum = op.getBlock()->getTerminator()->getOperand(0);
    auto add = sum.getDefiningOp<arith::AddFOp>();
    if (!add || !llvm::all_of(op.getRegionInputArgs(), [&](Value argument) {
          return llvm::is_contained(add->getOperands(), argument);
        }))
      return failure();

    for (unsigned side : {0, 1}) {
      auto linear = op.getDpsInputs()[side].getDefiningOp<LinearOp>();
      AffineMap map = op.getIndexingMapsArray()[side];
      if (!linear || linear.getProduct() != Product::Forward ||
          linear.getBias() || !linear->hasOneUse() || !map.isIdentity())
        continue;
      LocBuilder b(linear.getLoc(), rewriter);
      if (Value bias = takeBias(
              b, lookThrough(op, op.getDpsInputOperand(1 - side), true),
              map.getResults().back())) {
        rewriter.replaceOp(
            op, LinearOp::create(b, linear.getType(), linear.getLayer(),
                                 Product::Forward, linear.getLhs(),
                                 linear.getRhs(), bias));
        return success();
      }
    }
    return failure();
  }
};

/// Moves a flattening of tokens after the layer, where it may cancel: a split
/// of the sequence survives only while that is a dimension of its own.
LogicalResult absorbFlatten(LinearOp op, PatternRewriter &rewriter) {
  auto collapse = op.getLhs().getDefiningOp<tensor::CollapseShapeOp>();
  if (!collapse || op.getProduct() != Product::Forward ||
      collapse.getReassociationIndices().back().size() != 1)
    return failure();
  SmallVector<int64_t> shape(getShape(collapse.getSrc()));
  shape.back() = getShape(op).back();
  Value y = LinearOp::create(rewriter, op.getLoc(), op.getType().clone(shape),
                             op.getLayer(), Product::Forward, collapse.getSrc(),
                             op.getRhs(), op.getBias());
  rewriter.replaceOpWithNewOp<tensor::CollapseShapeOp>(
      op, y, collapse.getReassociationIndices());
  return success();
}

/// A product of two activations is no surprise, unless nothing is a layer: the
/// weights may then be unmarked.
void noteMissedLayers(func::FuncOp func) {
  bool hasLayers = !func.getOps<ProductOpInterface>().empty();
  for (auto op : func.getOps<linalg::LinalgOp>())
    if (linalg::isaContractionOpInterface(op) &&
        (!hasLayers || llvm::any_of(op.getDpsInputs(), findLayer)))
      reportNote(op, op->getName().getStringRef() +
                         " is no linear layer; it runs unquantized. A layer "
                         "has one fp8.param matrix as an operand");
}

struct RaiseLinears : impl::RaiseLinearsBase<RaiseLinears> {
  void runOnOperation() override {
    // A bias may be added before the tokens are unflattened, or after.
    RewritePatternSet flat(&getContext()), nested(&getContext());
    flat.add<RaiseContraction, AbsorbBias>(&getContext());
    nested.add(absorbFlatten).add<AbsorbBias>(&getContext());
    FrozenRewritePatternSet rounds[] = {std::move(flat), std::move(nested)};

    for (auto func : getOperation().getOps<func::FuncOp>()) {
      for (const FrozenRewritePatternSet &patterns : rounds)
        if (failed(applyPatternsGreedily(func, patterns)))
          return signalPassFailure();
      noteMissedLayers(func);
    }
  }
};

} // namespace
} // namespace mlir::fp8
