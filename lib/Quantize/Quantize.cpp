//===- Quantize.cpp - Applies recipes to linear layers --------------------===//

#include "Quantize/Recipe.h"
#include "fp8/Dialect/Analysis.h"
#include "fp8/Dialect/Builders.h"
#include "fp8/Dialect/Options.h"
#include "fp8/Passes.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_QUANTIZE
#include "fp8/Passes.h.inc"

namespace {

using RecipeMap = llvm::StringMap<const Recipe *>;

/// Each layer's recipe. Later overrides win, and `skip` wins over all.
FailureOr<RecipeMap> chooseRecipes(ModuleOp module, StringRef recipes,
                                   StringRef skip) {
  Location loc = UnknownLoc::get(module.getContext());
  RecipeMap chosen;
  auto choose = [&](const FailureOr<SmallVector<StringRef>> &layers,
                    StringRef name) {
    const Recipe *recipe = findRecipe(name, loc);
    if (!recipe || failed(layers))
      return failure();
    for (StringRef layer : *layers)
      chosen[layer] = recipe;
    return success();
  };

  SmallVector<StringRef> all = getLayerNames(module),
                         items = splitList(recipes);
  bool hasDefault = !items.empty() && !items.front().contains('=');
  if (failed(choose(all, hasDefault ? items.front() : "tensorwise")))
    return failure();
  for (StringRef item : ArrayRef(items).drop_front(hasDefault)) {
    if (!item.contains('='))
      return emitError(loc) << "recipe: '" << item
                            << "' comes after the first, so it needs the form "
                               "LAYERS=RECIPE";
    auto [pattern, name] = item.rsplit('=');
    if (failed(choose(matchLayers(all, pattern.trim(), "recipe", loc),
                      name.trim())))
      return failure();
  }
  for (StringRef pattern : splitList(skip))
    if (failed(choose(matchLayers(all, pattern, "skip", loc), "none")))
      return failure();
  return chosen;
}

/// The scheme's block for an operand of `rank` dimensions. Of several token
/// dimensions, a block runs along the last, unless it spans them all.
SmallVector<int64_t> getBlock(const Scheme &scheme, Product product, bool isLhs,
                              unsigned rank) {
  SmallVector<int64_t> block;
  for (unsigned dim : llvm::seq(rank)) {
    int64_t extent =
        isContracted(product, isLhs, dim, rank) ? scheme.depth : scheme.rows;
    block.push_back(extent == kWholeDim || dim + 2 >= rank ? extent : 1);
  }
  return block;
}

/// Ends an activation's blocks where the batch groups end.
void confineToGroups(LinearOp op, Value activation, const DimTrace &batch,
                     MutableArrayRef<int64_t> block) {
  std::optional<unsigned> dim = batch.findDim(activation);
  if (dim && *dim + 1 < block.size()) {
    if (block[*dim] == kWholeDim)
      block[*dim] = batch.chunks.lookup({activation, *dim});
  } else if (llvm::is_contained(block.drop_back(), kWholeDim)) {
    reportNote(op, "its tokens do not follow the batch, so all batch groups "
                   "share their scales");
  }
}

/// Where the forward pass quantizes `tensor`: at its first product.
void enterForwardPass(OpBuilder &b, Value tensor) {
  Operation *first = nullptr;
  for (Operation *user : tensor.getUsers())
    if (isa<LinearOp>(user) && (!first || user->isBeforeInBlock(first)))
      first = user;
  b.setInsertionPoint(first);
}

/// The barriers whose tensors are read only to be quantized. The forward pass
/// does that, and keeps the codes instead.
DenseSet<Value> findQuantizedBarriers(func::FuncOp func,
                                      const RecipeMap &recipes) {
  auto isQuantized = [&](OpOperand &use) {
    auto op = dyn_cast<LinearOp>(use.getOwner());
    if (!op || (&use != &op.getLhsMutable() && &use != &op.getRhsMutable()))
      return false;
    const Recipe::Operands &schemes =
        (*recipes.lookup(op.getLayer()))[op.getProduct()];
    return (&use == &op.getLhsMutable() ? schemes.lhs : schemes.rhs)
        .has_value();
  };
  DenseSet<Value> barriers;
  for (auto barrier : func.getOps<BarrierOp>())
    // An output's gradient is not known in the forward pass.
    if (llvm::any_of(barrier.getInput().getUsers(), llvm::IsaPred<LinearOp>) &&
        llvm::all_of(barrier->getUses(), isQuantized))
      barriers.insert(barrier);
  return barriers;
}

Scaled quantizeOperand(LocBuilder &b, LinearOp op, bool isLhs,
                       const std::optional<Scheme> &scheme,
                       const std::optional<DimTrace> &batch,
                       const DenseSet<Value> &barriers) {
  Value input = isLhs ? op.getLhs() : op.getRhs();
  if (!scheme)
    return {input};
  RankedTensorType type = getTensorType(input);
  SmallVector<int64_t> block =
      getBlock(*scheme, op.getProduct(), isLhs, type.getRank());
  if (batch && (isLhs || op.getProduct() == Product::WeightGrad))
    confineToGroups(op, input, *batch, block);

  bool isKept = barriers.contains(input);
  if (isKept) {
    input = input.getDefiningOp<BarrierOp>().getInput();
    enterForwardPass(b, input);
  }
  FloatType format = scheme->getFormat(b.getContext());
  auto amax = AmaxOp::create(b, input, block);
  auto scale =
      ScaleOp::create(b, scheme->rule, amax, format, APFloat(scheme->floor));
  Value codes = CastOp::create(b, type.clone(format), input,
                               scale.getQuantize(), amax.getBlockAttr());
  b.setInsertionPoint(op);
  auto receive = [&](Value tensor) -> Value {
    return isKept ? BarrierOp::create(b, tensor) : tensor;
  };
  return {receive(codes), receive(scale.getDequantize()), amax.getBlockAttr()};
}

struct Quantize : impl::QuantizeBase<Quantize> {
  using QuantizeBase::QuantizeBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<RecipeMap> recipes = chooseRecipes(module, recipe, skip);
    if (failed(recipes))
      return signalPassFailure();
    if (batchGroups < 1) {
      emitError(module.getLoc(), "batch-groups must be positive");
      return signalPassFailure();
    }

    IRRewriter rewriter(module);
    for (auto func : module.getOps<func::FuncOp>()) {
      std::optional<DimTrace> batch;
      if (batchGroups > 1 && !isLocal(func))
        batch = traceBatch(func, batchGroups);

      DenseSet<Value> barriers = findQuantizedBarriers(func, *recipes);

      // The trace names values, so all stay until it has been read.
      SmallVector<std::pair<LinearOp, Value>> replacements;
      for (auto op : func.getOps<LinearOp>()) {
        const Recipe &chosen = *recipes->lookup(op.getLayer());
        const Recipe::Operands &schemes = chosen[op.getProduct()];
        reportLayer(op, "recipe", chosen.name);
        if (isLocal(func) && schemes.lhs && Mesh::of(module).getNumRanks() > 1)
          reportNote(op, "it was partitioned before it was quantized, so each "
                         "rank scales its own shards");
        LocBuilder b(NameLoc::get(op.getLayerAttr(), op.getLoc()), op);
        Scaled lhs = quantizeOperand(b, op, true, schemes.lhs, batch, barriers);
        Scaled rhs =
            quantizeOperand(b, op, false, schemes.rhs, batch, barriers);
        replacements.emplace_back(
            op,
            ScaledMatmulOp::create(b, op.getType(), op.getLayer(),
                                   op.getProduct(), lhs, rhs, op.getBias()));
      }
      for (auto [op, matmul] : replacements)
        rewriter.replaceOp(op, matmul);

      DominanceInfo dominance;
      eliminateCommonSubExpressions(rewriter, dominance, func);
    }
  }
};

} // namespace
} // namespace mlir::fp8
