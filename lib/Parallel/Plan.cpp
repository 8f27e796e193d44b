//===- Plan.cpp - Declares the mesh, and shards weights and inputs --------===//

#include "Parallel/DeclareMesh.h"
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
  Planner(func::FuncOp func, const Styles &styles, const PlanOptions &options)
      : func(func), styles(styles), mesh(Mesh::of(func)), b(func),
        tp(b.getStringAttr("tp")),
        splitsTokens(options.sequenceParallel && mesh.getSize(tp) > 1) {
    int64_t groups = 1;
    for (StringRef axis : {StringRef(kMicrobatchAxis), StringRef("dp")})
      if (mesh.getSize(axis) > 1 && !options.perReplica)
        batchAxes.push_back({b.getStringAttr(axis),
                             traceBatch(func, groups *= mesh.getSize(axis))});
  }

  LogicalResult run() {
    for (BlockArgument argument : func.getArguments()) {
      Port port = getArgumentPort(argument);
      // An output's gradient is spread as the backward pass wants it.
      bool isSeed =
          argument.hasOneUse() && isa<BarrierOp>(*argument.user_begin());
      if (!port.isData() || port.sharding || isSeed)
        continue;
      if (failed(checkMicrobatches(argument)))
        return failure();
      shardInput(argument);
    }
    for (Operation *layer : getLayers(func)) {
      shardWeight(layer);
      if (splitsTokens && getStyle(layer) == Style::Rowwise)
        scatterTokens(layer->getResult(0));
    }
    for (auto product : llvm::to_vector(func.getOps<ProductOpInterface>()))
      if (splitsTokens && product.getProduct() == Product::InputGrad &&
          getStyle(product) == Style::Colwise)
        scatterTokens(product->getResult(0));
    for (BlockArgument argument : func.getArguments())
      if (Port port = getArgumentPort(argument);
          port.isWeight && !port.sharding)
        keepWholeIfAlongData(argument);
    return success();
  }

private:
  Style getStyle(Operation *layer) const {
    return mesh.getSize(tp) > 1 ? styles.of(layer) : Style::Replicated;
  }

  ShardingAttr getSharding(Value value, ArrayRef<Split> splits) {
    return ShardingAttr::get(b.getContext(), getShape(value).size(), splits);
  }

  /// Programs for all shapes share a weight, so it must not take the split of
  /// a batch or a sequence that happens to have its length.
  void keepWholeIfAlongData(BlockArgument weight) {
    auto isAlong = [&](const auto &axis) {
      return axis.second.findDim(weight);
    };
    if (tokens.findDim(weight) || llvm::any_of(batchAxes, isAlong))
      func.setArgAttr(weight.getArgNumber(), attr::kSharding,
                      getSharding(weight, {}));
  }

  LogicalResult checkMicrobatches(BlockArgument input) {
    Port port = getArgumentPort(input);
    int64_t count = mesh.getSize(kMicrobatchAxis),
            replicas = mesh.getSize("dp");
    if (count == 1 || batchAxes.empty() ||
        !batchAxes.front().second.findDim(input) ||
        port.type.getDimSize(0) % (count * replicas) == 0)
      return success();
    return emitError(func.getLoc())
           << "microbatches: '" << port.name << "' has a batch of "
           << port.type.getDimSize(0) << ", which does not divide into "
           << count << " on each of " << replicas << " replicas";
  }

  /// Splits `value` over microbatches and dp along the batch, and over tp along
  /// `tokenDim`.
  ShardingAttr getActivationSharding(Value value,
                                     std::optional<unsigned> tokenDim) {
    SmallVector<Split> splits;
    SmallVector<int64_t> extents(getShape(value));
    auto add = [&](unsigned dim, StringAttr axis, const DimTrace &trace) {
      int64_t chunk = std::max(trace.chunks.lookup({value, dim}),
                               getEvenChunk(extents[dim], mesh.getSize(axis)));
      splits.push_back({dim, axis, chunk});
      extents[dim] = std::min(extents[dim], chunk);
    };
    for (const auto &[axis, batch] : batchAxes)
      if (std::optional<unsigned> dim = batch.findDim(value))
        add(isa<BlockArgument>(value) ? 0 : *dim, axis, batch);
    if (tokenDim)
      add(*tokenDim, tp, tokens);
    return getSharding(value, splits);
  }

  void shardInput(BlockArgument input) {
    unsigned rank = getShape(input).size();
    ShardingAttr sharding = getActivationSharding(input, {});
    // The sequence is some dimension after the batch, or else the batch itself.
    for (unsigned tried = 1; splitsTokens && tried <= rank; ++tried) {
      unsigned dim = tried % rank;
      ShardingAttr candidate = getActivationSharding(input, dim);
      int64_t chunk = candidate.getSplits(dim).back().chunk;
      if (!reachesTokens(traceDims({{input, dim}}, chunk, Spread::Forwards)))
        continue;
      for (const auto &reached : traceDims({{input, dim}}, chunk).chunks)
        tokens.chunks.insert(reached);
      // Every rank looks all ids up, in its share of the vocabulary.
      if (isa<FloatType>(getElementTypeOrSelf(input)) &&
          candidate.getSplits(dim).size() <= 2)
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

  /// Whether `value` is a product, or only adds and rearranges products.
  static bool isSumOfProducts(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op || isa<ProductOpInterface>(op))
      return op != nullptr;
    std::optional<ShardingRule> rule = getShardingRule(op);
    return rule && rule->isLinear && !isa<linalg::TransposeOp>(op) &&
           llvm::all_of(op->getOpOperands(), [](OpOperand &operand) {
             return !isRead(operand) || isSumOfProducts(operand.get());
           });
  }

  /// Asks for a product that tp sums up to be split along the tokens.
  void scatterTokens(Value sum) {
    while (sum.hasOneUse() && sum.user_begin()->getNumResults() == 1 &&
           !isa<ProductOpInterface>(*sum.user_begin()) &&
           isSumOfProducts(sum.user_begin()->getResult(0)))
      sum = sum.user_begin()->getResult(0);
    unsigned rank = getShape(sum).size();
    if (rank < 2 || !scattered.insert(sum).second)
      return;
    ShardingAttr sharding =
        getActivationSharding(sum, tokens.findDim(sum).value_or(rank > 2));
    b.setInsertionPointAfterValue(sum);
    auto reshard = ReshardOp::create(b, sum.getLoc(), sum, sharding);
    sum.replaceAllUsesExcept(reshard, reshard);
  }

  func::FuncOp func;
  const Styles &styles;
  Mesh mesh;
  OpBuilder b;
  StringAttr tp;
  bool splitsTokens;
  /// The axes that split the batch, outermost first, and where it goes.
  SmallVector<std::pair<StringAttr, DimTrace>, 2> batchAxes;
  DimTrace tokens;
  DenseSet<Value> planned, scattered;
};

struct Plan : impl::PlanBase<Plan> {
  using PlanBase::PlanBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(declareMesh(module, mesh, microbatches)))
      return signalPassFailure();
    FailureOr<Styles> styles = chooseStyles(module, plan);
    if (failed(styles))
      return signalPassFailure();
    PlanOptions options{mesh, plan, sequenceParallel, microbatches, perReplica};
    for (auto func : module.getOps<func::FuncOp>())
      if (!isLocal(func) && failed(Planner(func, *styles, options).run()))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::fp8
