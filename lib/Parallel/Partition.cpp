//===- Partition.cpp - Rewrites functions for one rank's shards -----------===//
//
// Propagation has left every op able to run on its shards, so an op mostly just
// takes smaller types. All classes of ranks get the same ops in the same order.
//
//===----------------------------------------------------------------------===//

#include "Parallel/Layout.h"
#include "Parallel/Localize.h"
#include "Parallel/Reshard.h"
#include "fp8/Passes.h"

#include <map>

namespace mlir::fp8 {

#define GEN_PASS_DEF_PARTITION
#include "fp8/Passes.h.inc"

namespace {

SmallVector<Value> getTensors(func::FuncOp func) {
  SmallVector<Value> values(func.getArguments());
  for (Operation &op : func.front())
    llvm::append_range(values, op.getResults());
  llvm::erase_if(values, [](Value value) {
    return !isa<RankedTensorType>(value.getType());
  });
  return values;
}

/// Groups the ranks whose shards, and those halfway through a reshard, all have
/// the same shapes. Rank 0, whose shards are largest, is in the first class.
SmallVector<SmallVector<int64_t>> findClasses(ArrayRef<func::FuncOp> funcs,
                                              const Mesh &mesh) {
  SetVector<std::pair<Type, ShardingAttr>> layouts;
  for (func::FuncOp func : funcs)
    for (Value tensor : getTensors(func))
      layouts.insert({tensor.getType(), getRecordedSharding(tensor)});

  SmallVector<SmallVector<int64_t>> classes;
  std::map<SmallVector<int64_t>, unsigned> classOfExtents;
  for (int64_t rank : llvm::seq(mesh.getNumRanks())) {
    SmallVector<int64_t> extents;
    for (auto [type, sharding] : layouts)
      for (auto [dim, extent] :
           llvm::enumerate(cast<ShapedType>(type).getShape()))
        for (auto splits = sharding.getSplits(dim); !splits.empty();
             splits = splits.drop_back())
          extents.push_back(mesh.getInterval(extent, splits, rank).size);
    auto [entry, isNew] = classOfExtents.try_emplace(extents, classes.size());
    if (isNew)
      classes.emplace_back();
    classes[entry->second].push_back(rank);
  }
  return classes;
}

/// Builds the local function for `rank` and those like it.
class Localizer {
public:
  Localizer(func::FuncOp whole, const Mesh &mesh, int64_t rank)
      : whole(whole), mesh(mesh), rank(rank),
        b(whole.getLoc(), whole.getContext()) {}

  func::FuncOp run() {
    func::FuncOp local = whole.cloneWithoutRegions();
    local->setAttr(attr::kLocal, b.getUnitAttr());
    Block &body = local.getBody().emplaceBlock();
    for (BlockArgument argument : whole.getArguments()) {
      shards.map(argument,
                 body.addArgument(getLocalType(argument), argument.getLoc()));
      local.setArgAttrs(argument.getArgNumber(),
                        describePort(argument, whole.getArgAttrDict(
                                                   argument.getArgNumber())));
    }
    for (auto [index, result] :
         llvm::enumerate(whole.front().getTerminator()->getOperands()))
      local.setResultAttrs(
          index, describePort(result, whole.getResultAttrDict(index)));

    b.setInsertionPointToEnd(&body);
    for (Operation &op : whole.front()) {
      b.setLoc(op.getLoc());
      if (isa<ReshardOp, GradientOp>(op))
        shards.map(op.getResult(0), reshard(&op));
      else
        localize(&op);
    }
    local.setType(b.getFunctionType(body.getArgumentTypes(),
                                    body.getTerminator()->getOperandTypes()));
    return local;
  }

private:
  RankedTensorType getLocalType(Value value) const {
    return getTensorType(value).clone(
        getRecordedSharding(value).getLocalShape(getShape(value), mesh, rank));
  }

  DictionaryAttr describePort(Value value, DictionaryAttr attributes) {
    NamedAttrList port(attributes);
    if (getRecordedSharding(value).getSplits().empty())
      port.erase(attr::kSharding);
    else
      port.set(attr::kShape, b.getDenseI64ArrayAttr(getShape(value)));
    return port.getDictionary(b.getContext());
  }

  Value reshard(Operation *op) {
    Value input = op->getOperand(0), result = op->getResult(0);
    Shard shard{
        convertElements(b, shards.lookup(input), getElementTypeOrSelf(result)),
        getShape(input), getRecordedSharding(input)};
    ShardingAttr to = getRecordedSharding(result);
    StringAttr dp = b.getStringAttr("dp");
    if (auto gradient = dyn_cast<GradientOp>(op);
        gradient && gradient.getPerReplica())
      shard.sharding = addPartialAxis(shard.sharding, dp, Combiner::Sum);
    if (input.getDefiningOp<AmaxOp>())
      shard = spreadMaxima(b, shard, dp, to, mesh, rank);
    return emitReshard(b, shard, to, mesh, rank);
  }

  void localize(Operation *op) {
    Operation *local = b.clone(*op, shards);
    local->removeAttr(attr::kSharding);
    for (auto [from, to] : llvm::zip(op->getResults(), local->getResults()))
      if (isa<RankedTensorType>(from.getType()))
        to.setType(getLocalType(from));
    shards.map(op->getResults(), localizeOp(op, local));
  }

  func::FuncOp whole;
  const Mesh &mesh;
  int64_t rank;
  LocBuilder b;
  IRMapping shards;
};

struct Partition : impl::PartitionBase<Partition> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto funcs = llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                                        std::not_fn(isLocal));
    for (func::FuncOp func : funcs)
      if (failed(checkPropagated(func)))
        return signalPassFailure();

    Mesh mesh = Mesh::of(module);
    auto classes = findClasses(funcs, mesh);
    SymbolTable symbols(module);
    Builder b(module);
    for (func::FuncOp func : funcs) {
      Block::iterator next = std::next(func->getIterator());
      symbols.remove(func);
      for (ArrayRef<int64_t> ranks : classes) {
        func::FuncOp local = Localizer(func, mesh, ranks.front()).run();
        if (classes.size() > 1) {
          local->setAttr(attr::kEntry, b.getStringAttr(getEntryName(func)));
          local->setAttr(attr::kRanks, b.getDenseI64ArrayAttr(ranks));
        }
        symbols.insert(local, next);
      }
      func.erase();
    }
  }
};

} // namespace
} // namespace mlir::fp8
