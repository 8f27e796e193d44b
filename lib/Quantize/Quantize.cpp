//===- Quantize.cpp - Applies recipes to linear layers --------------------===//

#include "Quantize/History.h"
#include "Quantize/Remake.h"
#include "Quantize/StoredWeights.h"
#include "fp8/Dialect/Analysis.h"
#include "fp8/Passes.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_QUANTIZE
#include "fp8/Passes.h.inc"

namespace {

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
    int64_t group = batch.chunks.lookup({activation, *dim}),
            &size = block[*dim];
    if (size == kWholeDim || size > group) {
      size = group;
    } else if (group % size != 0) {
      while (group % size != 0)
        --size;
      reportNote(op, "its blocks shrink to " + Twine(size) +
                         " tokens, to fit batch groups of " + Twine(group));
    }
  } else if (llvm::any_of(block.drop_back(),
                          [](int64_t size) { return size != 1; })) {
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
/// does that, and keeps the codes instead, or only their scales.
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

class Quantizer {
public:
  Quantizer(func::FuncOp func, const RecipeMap &recipes, int64_t batchGroups)
      : func(func), recipes(recipes), histories(func),
        barriers(findQuantizedBarriers(func, recipes)),
        remaker(func, barriers) {
    if (batchGroups > 1 && !isLocal(func))
      batch = traceBatch(func, batchGroups);
  }

  void run() {
    // The trace names values, so all stay until it has been read.
    SmallVector<std::pair<LinearOp, Value>> replacements;
    for (auto op : func.getOps<LinearOp>())
      replacements.emplace_back(op, quantize(op));
    IRRewriter rewriter(func);
    for (auto [op, matmul] : replacements)
      rewriter.replaceOp(op, matmul);
    histories.advance();

    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, func);
  }

private:
  Value quantize(LinearOp op) {
    const Recipe &recipe = *recipes.lookup(op.getLayer());
    const Recipe::Operands &schemes = recipe[op.getProduct()];
    if (isLocal(func) && schemes.lhs && Mesh::of(func).getNumRanks() > 1)
      reportNote(op, "it was partitioned before it was quantized, so each "
                     "rank scales its own shards");
    LocBuilder b(NameLoc::get(op.getLayerAttr(), op.getLoc()), op);
    Scaled lhs = quantizeOperand(b, op, true, schemes.lhs);
    Scaled rhs = quantizeOperand(b, op, false, schemes.rhs);
    auto matmul =
        ScaledMatmulOp::create(b, op.getType(), op.getLayer(), op.getProduct(),
                               lhs, rhs, op.getBias());
    // Programs that share a weight in training must split it alike, whether or
    // not they have a backward pass.
    const std::optional<Scheme> &backward = recipe.inputGrad.rhs;
    if (op.getProduct() == Product::Forward && backward &&
        backward->depth > schemes.rhs->rows && backward->depth != kWholeDim &&
        backward->depth < getShape(op).back() && !frozen.contains(op.getRhs()))
      matmul.setGranule(backward->depth);
    return matmul;
  }

  Scaled quantizeOperand(LocBuilder &b, LinearOp op, bool isLhs,
                         const std::optional<Scheme> &scheme) {
    Value input = isLhs ? op.getLhs() : op.getRhs();
    if (!scheme)
      return {input};
    SmallVector<int64_t> block =
        getBlock(*scheme, op.getProduct(), isLhs, getShape(input).size());
    if (batch && (isLhs || op.getProduct() == Product::WeightGrad))
      confineToGroups(op, input, *batch, block);

    bool isKept = barriers.contains(input);
    if (isKept) {
      input = input.getDefiningOp<BarrierOp>().getInput();
      enterForwardPass(b, input);
    }
    Scaled codes = scheme->apply(b, input, block, [&](Value amax) {
      int64_t length = std::get<FloatCodes>(scheme->codes).history;
      return length ? histories.delay(b, op, isLhs, amax, length) : amax;
    });
    b.setInsertionPoint(op);
    return isKept ? receive(b, codes) : codes;
  }

  Scaled receive(LocBuilder &b, Scaled codes) {
    auto keep = [&](Value tensor) -> Value {
      return BarrierOp::create(b, tensor);
    };
    auto cast = codes.data.getDefiningOp<CastOp>();
    if (!remaker.canRemake(cast.getInput()))
      return mapTensors(codes, keep);
    Scaled wide = mapParameters(cast.getScaled(), keep);
    wide.data = remaker.remake(b, wide.data);
    codes.data = CastOp::create(b, getElementTypeOrSelf(cast), wide);
    return mapParameters(codes, keep);
  }

  func::FuncOp func;
  const RecipeMap &recipes;
  Histories histories;
  DenseSet<Value> barriers, frozen = findFrozenValues(func);
  Remaker remaker;
  std::optional<DimTrace> batch;
};

struct Quantize : impl::QuantizeBase<Quantize> {
  using QuantizeBase::QuantizeBase;

  LogicalResult checkOptions(const RecipeMap &recipes) {
    Location nowhere = UnknownLoc::get(&getContext());
    if (batchGroups < 1)
      return emitError(getOperation().getLoc(),
                       "batch-groups must be positive");
    if (groupSize < 0)
      return emitError(nowhere, "group-size must be positive");
    if (groupSize > 0 && llvm::none_of(recipes, [](const auto &entry) {
          return entry.getValue()->hasGroups();
        }))
      return emitError(nowhere, "group-size applies to uint8_weight and "
                                "int4_weight, which no layer has");
    return success();
  }

  void runOnOperation() override {
    FailureOr<RecipeMap> recipes = chooseRecipes(getOperation(), recipe, skip);
    if (failed(recipes) || failed(checkOptions(*recipes)))
      return signalPassFailure();
    for (auto func : getOperation().getOps<func::FuncOp>()) {
      for (auto op : func.getOps<LinearOp>())
        reportLayer(op, "recipe", recipes->lookup(op.getLayer())->name);
      if (failed(multiplyByStoredWeights(func, *recipes, groupSize)))
        return signalPassFailure();
      Quantizer(func, *recipes, batchGroups).run();
    }
  }
};

} // namespace
} // namespace mlir::fp8
