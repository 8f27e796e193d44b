//===- ShardWeights.cpp - Stores a training program's weights over dp -----===//
//
// Propagation has said how each tensor is spread while it is computed with. The
// weights now get one more split, over dp, which all that is made from weights
// alone inherits: their amaxes, and their codes. Where the model reads such a
// tensor, it is resharded back. So what travels is float8, and the backward
// pass, which reads it through a barrier, gathers it anew.
//
//===----------------------------------------------------------------------===//

#include "Dialect/Trained.h"
#include "Parallel/Layout.h"
#include "fp8/Dialect/Analysis.h"
#include "fp8/Dialect/Builders.h"
#include "fp8/Passes.h"

#include <numeric>

namespace mlir::fp8 {

#define GEN_PASS_DEF_SHARDWEIGHTS
#include "fp8/Passes.h.inc"

namespace {

/// A gather starts this many products before the op that needs it.
constexpr int kProductsAhead = 2;

class WeightSharder {
public:
  WeightSharder(func::FuncOp func, bool fsdp, bool perReplica)
      : func(func), mesh(Mesh::of(func)),
        dp(StringAttr::get(func.getContext(), "dp")), fsdp(fsdp),
        perReplica(perReplica), weights(findWeightValues(func)),
        updates(findDependents(func, llvm::IsaPred<GradientOp>)) {}

  void run() {
    SmallVector<Value> values(func.getArguments());
    for (Operation &op : func.front())
      llvm::append_range(values, op.getResults());
    SmallVector<Operation *> gathers;
    for (Value value : values)
      if (Operation *gather =
              weights.contains(value) ? gatherForModel(value) : nullptr)
        gathers.push_back(gather);
    for (Operation *gather : gathers)
      prefetch(gather);

    for (BlockArgument argument : func.getArguments())
      if (weights.contains(argument))
        store(argument);
    forgetUpdatedShardings();
    if (perReplica)
      llvm::for_each(func.getOps<GradientOp>(),
                     [&](GradientOp op) { average(op); });
  }

private:
  /// Whether `user` should run on the shards of `value`. The few maxima of
  /// whole rows or tensors travel together, and nothing should travel wider
  /// than it is stored. Replicas with programs of their own may slice a table
  /// to different lengths.
  bool runsOnShards(Operation *user, Value value) const {
    if (isa<ReshardOp>(user) || updates.contains(user))
      return true;
    if (perReplica && isa<tensor::ExtractSliceOp, tensor::PadOp>(user))
      return false;
    auto getWidth = [](Value tensor) {
      return getElementBytes(getElementTypeOrSelf(tensor));
    };
    auto amax = value.getDefiningOp<AmaxOp>();
    return user->getNumResults() > 0 && weights.contains(user->getResult(0)) &&
           !(amax && llvm::is_contained(amax.getBlock(), kWholeDim)) &&
           (isa<AmaxOp>(user) ||
            getWidth(user->getResult(0)) <= getWidth(value));
  }

  Operation *gatherForModel(Value value) {
    SmallVector<OpOperand *> uses;
    Operation *first = nullptr;
    for (OpOperand &use : value.getUses()) {
      Operation *user = func.front().findAncestorOpInBlock(*use.getOwner());
      if (runsOnShards(user, value))
        continue;
      uses.push_back(&use);
      if (!first || user->isBeforeInBlock(first))
        first = user;
    }
    if (!first)
      return nullptr;

    OpBuilder b(first);
    auto gather = ReshardOp::create(
        b, first->getLoc(), value, getRecordedSharding(value).withoutPartial());
    for (OpOperand *use : uses)
      use->set(gather);
    return gather;
  }

  /// Products of weights alone do not count, as the gather may need them.
  void prefetch(Operation *gather) const {
    Operation *anchor = nullptr;
    int passed = 0;
    for (Operation *op = gather; op && passed < kProductsAhead;
         op = op->getPrevNode())
      if (isa<ProductOpInterface>(op) && !weights.contains(op->getResult(0))) {
        anchor = op;
        ++passed;
      }
    if (!anchor)
      return;
    hoistOperands(gather, anchor);
    gather->moveBefore(anchor);
  }

  /// What shards of `dim` must be multiples of, so that they cut no block.
  /// Past the gather, a product names those of its backward pass, so a program
  /// that only evaluates gets the same shards.
  int64_t findGranule(Value weight, unsigned dim) const {
    int64_t granule = 1;
    for (OpOperand &use : weight.getUses()) {
      Operation *user = use.getOwner();
      std::optional<ShardingRule> rule = isa<ReshardOp>(user)
                                             ? ShardingRule::elementwise(user)
                                             : getShardingRule(user);
      if (!rule || user->getNumResults() != 1)
        continue;
      auto [factor, unit, window] = rule->operands[use.getOperandNumber()][dim];
      if (factor == ShardingRule::Dim::kWhole || unit != 1)
        continue;
      granule = std::lcm(granule, rule->factors[factor].granule);
      for (auto [next, landing] : llvm::enumerate(rule->results.front())) {
        if (landing.factor != factor ||
            !(isa<ReshardOp>(user) || weights.contains(user->getResult(0))))
          continue;
        if (isa<AmaxOp>(user) && landing.unit < getShape(weight)[dim])
          granule = std::lcm(granule, landing.unit);
        else if (landing.unit == 1)
          granule = std::lcm(granule, findGranule(user->getResult(0), next));
      }
    }
    return granule;
  }

  /// A host's shards know nothing of the plan, or of blocks.
  void store(BlockArgument weight) {
    ArrayRef<int64_t> shape = getShape(weight);
    SmallVector<Split> splits;
    if (perReplica)
      changeRole(weight, Role::Input);
    else
      splits.append(llvm::to_vector(getRecordedSharding(weight).getSplits()));

    bool isSplit = llvm::any_of(
        splits, [&](const Split &split) { return split.axis == dp; });
    if (fsdp && mesh.getSize(dp) > 1 && !shape.empty() && !isSplit) {
      int64_t extent = shape.front();
      for (const Split &outer : splits)
        if (outer.dim == 0)
          extent = std::min(extent, outer.chunk);
      int64_t granule = perReplica ? 1 : findGranule(weight, 0);
      splits.push_back({0, dp,
                        getEvenChunk(extent, mesh.getSize(dp),
                                     granule < extent ? granule : 1)});
    }
    func.setArgAttr(weight.getArgNumber(), attr::kSharding,
                    ShardingAttr::get(func.getContext(), shape.size(), splits));
  }

  /// Lets gradients and the optimizer's state follow the weights anew.
  void forgetUpdatedShardings() {
    StringAttr sharding = StringAttr::get(func.getContext(), attr::kSharding);
    for (OpOperand &result : func.front().getTerminator()->getOpOperands()) {
      if (!updates.contains(result.get().getDefiningOp()))
        continue;
      func.removeResultAttr(result.getOperandNumber(), sharding);
      BlockArgument state =
          findOldState(func, getResultPort(func, result.getOperandNumber()));
      if (state && !weights.contains(state))
        func.removeArgAttr(state.getArgNumber(), sharding);
    }
  }

  void average(GradientOp op) {
    int64_t replicas = mesh.getSize(dp);
    if (replicas == 1)
      return;
    op.setPerReplica(true);
    LocBuilder b(op.getLoc(), op->getNextNode());
    Value mean = createMap(
        b, op.getType(), {op.getResult()}, [&](LocBuilder &b, ValueRange in) {
          Type type = in[0].getType();
          Type wide = type.isF64() ? type : b.getF32Type();
          Value count = arith::ConstantOp::create(
              b, b.getFloatAttr(wide, static_cast<double>(replicas)));
          Value sum = convertFloat(b, in[0], wide);
          return convertFloat(b, arith::DivFOp::create(b, sum, count), type);
        });
    op.getResult().replaceAllUsesExcept(mean, mean.getDefiningOp());
  }

  func::FuncOp func;
  Mesh mesh;
  StringAttr dp;
  bool fsdp, perReplica;
  DenseSet<Value> weights;
  DenseSet<Operation *> updates;
};

struct ShardWeights : impl::ShardWeightsBase<ShardWeights> {
  using ShardWeightsBase::ShardWeightsBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto funcs = llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                                        std::not_fn(isLocal));
    bool trains = llvm::any_of(funcs, holdsTrainedWeights);
    if (!perReplica && !(trains && fsdp && Mesh::of(module).getSize("dp") > 1))
      return;
    if (perReplica)
      module->setAttr(attr::kPerReplica, UnitAttr::get(&getContext()));
    for (func::FuncOp func : funcs) {
      if (failed(checkPropagated(func)))
        return signalPassFailure();
      WeightSharder(func, fsdp, perReplica).run();
    }
  }
};

} // namespace
} // namespace mlir::fp8
