//===- Plan.cpp - Declares the mesh, and shards weights and inputs --------===//

#include "Parallel/Styles.h"
#include "fp8/Passes.h"
#include <numeric>

namespace mlir::fp8 {

#define GEN_PASS_DEF_PLAN
#include "fp8/Passes.h.inc"

namespace {

/// Shardings that the function states already are left as they are.
class Planner {
public:
  Planner(func::FuncOp func, const Styles &styles, bool sequenceParallel)
      : func(func), styles(styles), mesh(Mesh::of(func)), b(func),
        dp(b.getStringAttr("dp")), tp(b.getStringAttr("tp")),
        splitsTokens(sequenceParallel && mesh.getSize(tp) > 1),
        batch(traceBatch(func, mesh.getSize(dp))) {}

  void run() {
    for (BlockArgument argument : func.getArguments()) {
      Port port = getArgumentPort(func, argument.getArgNumber());
      if (port.role == Role::Input && !port.sharding)
        shardInput(argument);
    }
    for (Operation *layer : getLayers(func)) {
      shardWeight(layer);
      if (splitsTokens && getStyle(layer) == Style::Rowwise)
        scatterTokens(layer->getResult(0));
    }
  }

private:
  Style getStyle(Operation *layer) const {
    return mesh.getSize(tp) > 1 ? styles.of(layer) : Style::Replicated;
  }

  ShardingAttr getSharding(Value value, ArrayRef<Split> splits) {
    return ShardingAttr::get(b.getContext(), getShape(value).size(), splits);
  }

  /// Splits `value` over dp along the batch, and over tp along `tokenDim`.
  ShardingAttr getActivationSharding(Value value,
                                     std::optional<unsigned> batchDim,
                                     std::optional<unsigned> tokenDim) {
    SmallVector<Split> splits;
    SmallVector<int64_t> extents(getShape(value));
    auto add = [&](unsigned dim, StringAttr axis, const DimTrace &trace) {
      int64_t chunk = std::max(trace.chunks.lookup({value, dim}),
                               getEvenChunk(extents[dim], mesh.getSize(axis)));
      splits.push_back({dim, axis, chunk});
      extents[dim] = std::min(extents[dim], chunk);
    };
    if (batchDim && mesh.getSize(dp) > 1)
      add(*batchDim, dp, batch);
    if (tokenDim)
      add(*tokenDim, tp, tokens);
    return getSharding(value, splits);
  }

  void shardInput(BlockArgument input) {
    unsigned rank = getShape(input).size();
    std::optional<unsigned> batchDim = rank ? std::optional(0u) : std::nullopt;
    ShardingAttr sharding = getActivationSharding(input, batchDim, {});
    // The sequence is some dimension after the batch, or else the batch itself.
    for (unsigned tried = 1; splitsTokens && tried <= rank; ++tried) {
      unsigned dim = tried % rank;
      ShardingAttr candidate = getActivationSharding(input, batchDim, dim);
      int64_t chunk = candidate.getSplits(dim).back().chunk;
      if (!reachesTokens(traceDims({{input, dim}}, chunk, Spread::Forwards)))
        continue;
      for (const auto &reached : traceDims({{input, dim}}, chunk).chunks)
        tokens.chunks.insert(reached);
      // Every rank looks all ids up, in its share of the vocabulary.
      if (isa<FloatType>(getElementTypeOrSelf(input)))
        sharding = candidate;
      break;
    }
    func.setArgAttr(input.getArgNumber(), attr::kSharding, sharding);
  }

  bool reachesTokens(const DimTrace &trace) const {
    return llvm::any_of(getLayers(func), [&](Operation *layer) {
      auto product = dyn_cast<ProductOpInterface>(layer);
      if (!product || getStyle(layer) != Style::Colwise)
        return false;
      std::optional<unsigned> dim = trace.findDim(product.getLhs());
      return dim && *dim + 1 < getShape(product.getLhs()).size();
    });
  }

  /// `param` split so that `weight` comes out with `wanted`, if that deals out
  /// exactly one of its dimensions.
  ShardingAttr findSplit(Value param, Value weight, const Split &wanted) {
    DimTrace trace = traceDims({{weight, wanted.dim}}, wanted.chunk);
    SmallVector<Split> splits;
    int64_t sum = wanted.getPartsSum();
    for (auto [dim, extent] : llvm::enumerate(getShape(param)))
      if (int64_t chunk = trace.chunks.lookup({param, dim});
          chunk >= getEvenChunk(extent, mesh.getSize(tp)) &&
          std::gcd(chunk, extent) % sum == 0)
        splits.push_back({static_cast<unsigned>(dim), tp, chunk, wanted.parts});
    return getSharding(param, ArrayRef(splits).take_front(splits.size() == 1));
  }

  Split chooseSplit(Value weight, unsigned dim) const {
    DimTrace trace = traceGranule(weight, dim);
    int64_t extent = getShape(weight)[dim];
    int64_t granule = trace.chunks.lookup({weight, dim});
    Split split{dim, tp, getEvenChunk(extent, mesh.getSize(tp), granule),
                trace.parts};
    if (std::gcd(granule, extent) % split.getPartsSum() != 0)
      split.parts = {};
    return split;
  }

  void shardWeight(Operation *layer) {
    Value weight = getWeight(layer).get();
    BlockArgument param = findParam(weight);
    if (weight.getDefiningOp<ReshardOp>() ||
        (param && !planned.contains(param) &&
         func.getArgAttr(param.getArgNumber(), attr::kSharding)))
      return;

    ShardingAttr wanted = getSharding(weight, {});
    ShardingAttr stored = param ? getSharding(param, {}) : nullptr;
    if (Style style = getStyle(layer); style != Style::Replicated) {
      Split split = chooseSplit(weight, getWeightDim(layer, style));
      wanted = getSharding(weight, split);
      if (param)
        stored = findSplit(param, weight, split);
    }

    // The first layer to use a parameter decides how it is stored. A weight
    // that may not follow from that is resharded.
    bool isFirstUse = param && planned.insert(param).second;
    if (isFirstUse)
      func.setArgAttr(param.getArgNumber(), attr::kSharding, stored);
    if (isFirstUse && stored.getSplits().size() == wanted.getSplits().size())
      return;
    b.setInsertionPoint(layer);
    getWeight(layer).set(ReshardOp::create(b, layer->getLoc(), weight, wanted));
  }

  /// Asks for a rowwise layer's sum to be split along the tokens.
  void scatterTokens(Value sum) {
    while (
        sum.hasOneUse() &&
        isa<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(*sum.user_begin()))
      sum = sum.user_begin()->getResult(0);
    unsigned rank = getShape(sum).size();
    if (rank < 2)
      return;
    ShardingAttr sharding = getActivationSharding(
        sum, batch.findDim(sum), tokens.findDim(sum).value_or(rank > 2));
    b.setInsertionPointAfterValue(sum);
    auto reshard = ReshardOp::create(b, sum.getLoc(), sum, sharding);
    sum.replaceAllUsesExcept(reshard, reshard);
  }

  func::FuncOp func;
  const Styles &styles;
  Mesh mesh;
  OpBuilder b;
  StringAttr dp, tp;
  bool splitsTokens;
  DimTrace batch, tokens;
  DenseSet<Value> planned;
};

LogicalResult declareMesh(ModuleOp module, StringRef text) {
  FailureOr<Mesh> mesh =
      Mesh::parse(text, UnknownLoc::get(module.getContext()));
  if (failed(mesh))
    return failure();
  if (mesh->getAxes().empty())
    return success();
  if (auto declared = module.getOps<MeshOp>(); !declared.empty()) {
    if (Mesh::of(module).str() == mesh->str())
      return success();
    return (*declared.begin()).emitOpError()
           << "differs from the mesh asked for, '" << text << "'";
  }

  for (auto func : module.getOps<func::FuncOp>())
    if (isLocal(func) && mesh->getNumRanks() > 1)
      return emitError(func.getLoc())
             << "@" << func.getName() << " is partitioned for one rank already";

  SmallVector<Attribute> names;
  SmallVector<int64_t> sizes;
  for (const Mesh::Axis &axis : mesh->getAxes()) {
    names.push_back(axis.name);
    sizes.push_back(axis.size);
  }
  auto b = OpBuilder::atBlockBegin(module.getBody());
  MeshOp::create(b, module.getLoc(), b.getArrayAttr(names), sizes);
  return success();
}

struct Plan : impl::PlanBase<Plan> {
  using PlanBase::PlanBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(declareMesh(module, mesh)))
      return signalPassFailure();
    FailureOr<Styles> styles = chooseStyles(module, plan);
    if (failed(styles))
      return signalPassFailure();
    for (auto func : module.getOps<func::FuncOp>())
      if (!isLocal(func))
        Planner(func, *styles, sequenceParallel).run();
  }
};

} // namespace
} // namespace mlir::fp8
