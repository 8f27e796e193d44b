//===- HoistFrozen.cpp - Computes what depends only on weights once -------===//

#include "fp8/Dialect/Analysis.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_HOISTFROZEN
#include "fp8/Passes.h.inc"

namespace {

Value appendArgument(func::FuncOp func, Value like, DictionaryAttr port) {
  (void)func.insertArgument(func.getNumArguments(), like.getType(), port,
                            like.getLoc());
  return func.getArguments().back();
}

/// The `prepare` function of one class of ranks. Entry points that derive the
/// same tensor from the same weights share it.
class Preparer {
public:
  /// `merges` says of each collective in turn whether it may be shared. The
  /// first class fills it in: on an empty shard, different tensors look alike.
  Preparer(func::FuncOp first, SmallVector<bool> &merges)
      : b(first.getContext()), merges(merges) {
    func = func::FuncOp::create(first.getLoc(), "prepare",
                                b.getFunctionType({}, {}));
    func->setAttr(attr::kLocal, b.getUnitAttr());
    func->setAttr(attr::kPrepare, b.getUnitAttr());
    for (StringRef name : {attr::kRanks, attr::kStage})
      if (Attribute value = first->getAttr(name))
        func->setAttr(name, value);
    b.setInsertionPointToEnd(func.addEntryBlock());
  }

  /// Makes `entry` take as arguments the frozen values that it needs.
  void hoistFrom(func::FuncOp entry, const DenseSet<Value> &frozen,
                 unsigned &nextId) {
    auto isHoisted = [&](Operation *op) {
      op = entry.front().findAncestorOpInBlock(*op);
      return op->getNumResults() > 0 && frozen.contains(op->getResult(0));
    };
    auto hoisted = llvm::filter_to_vector(
        llvm::make_pointer_range(entry.front()), isHoisted);

    IRMapping copies;
    DenseMap<Attribute, Value> arguments;
    for (Operation *op : hoisted) {
      copy(op->getResult(0), entry, copies);
      for (Value result : op->getResults()) {
        if (llvm::all_of(result.getUsers(), isHoisted))
          continue;
        auto [named, isNew] = results.insert({copies.lookup(result), {}});
        if (isNew)
          named->second = b.getDictionaryAttr(b.getNamedAttr(
              attr::kPrepared,
              b.getStringAttr(describeOrigin(op) + "#" + Twine(nextId++))));
        Value &argument = arguments[named->second];
        if (!argument)
          argument = appendArgument(entry, result, named->second);
        result.replaceUsesWithIf(argument, [&](OpOperand &use) {
          return !isHoisted(use.getOwner());
        });
      }
    }
    for (Operation *op : llvm::reverse(hoisted))
      op->erase();

    BitVector unusedWeights;
    for (BlockArgument argument : entry.getArguments())
      unusedWeights.push_back(argument.use_empty() &&
                              copies.contains(argument));
    (void)entry.eraseArguments(unusedWeights);
  }

  /// Null if there was nothing to hoist.
  func::FuncOp finish() {
    if (func.front().empty()) {
      func.erase();
      return {};
    }
    auto values = llvm::to_vector(results.keys());
    func::ReturnOp::create(b, func.getLoc(), values);
    func.setType(b.getFunctionType(func.getArgumentTypes(),
                                   ValueRange(values).getTypes()));
    func.setAllResultAttrs(llvm::to_vector(results.values()));
    return func;
  }

private:
  void copy(Value value, func::FuncOp entry, IRMapping &copies) {
    if (copies.contains(value))
      return;
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      DictionaryAttr port = entry.getArgAttrDict(argument.getArgNumber());
      Value &weight = weights[{port, value.getType()}];
      if (!weight)
        weight = appendArgument(func, value, port);
      return copies.map(value, weight);
    }

    Operation *op = value.getDefiningOp();
    for (Value operand : getAllOperands(op))
      copy(operand, entry, copies);
    Operation *clone = b.clone(*op, copies);
    // CSE would leave equal collectives, and so all that follows them, apart.
    using Equivalence = OperationEquivalence;
    auto &alike = clones[Equivalence::computeHash(
        clone, Equivalence::directHashValue, Equivalence::ignoreHashValue,
        Equivalence::IgnoreLocations)];
    Operation **earlier = llvm::find_if(alike, [&](Operation *other) {
      return Equivalence::isEquivalentTo(other, clone,
                                         Equivalence::IgnoreLocations);
    });
    bool isShared = earlier != alike.end();
    if (isa<CollectiveOpInterface>(clone)) {
      if (numCollectives == merges.size())
        merges.push_back(isShared);
      isShared &= merges[numCollectives++];
    }
    if (!isShared)
      return alike.push_back(clone);
    copies.map(op->getResults(), (*earlier)->getResults());
    clone->erase();
  }

  OpBuilder b;
  SmallVector<bool> &merges;
  size_t numCollectives = 0;
  func::FuncOp func;
  DenseMap<std::pair<Attribute, Type>, Value> weights;
  DenseMap<llvm::hash_code, SmallVector<Operation *, 1>> clones;
  llvm::MapVector<Value, DictionaryAttr> results;
};

/// Each function's frozen values. A collective must stay in the call if it is
/// not frozen for all its ranks, as when one of them broadcasts a weight.
DenseMap<Operation *, DenseSet<Value>> findHoistable(ModuleOp module) {
  DenseMap<Operation *, DenseSet<Value>> frozen;
  DenseMap<std::pair<StringRef, Attribute>, SmallVector<SmallVector<bool>>>
      verdicts;
  auto getPeers = [&](func::FuncOp func) -> auto & {
    return verdicts[{getEntryName(func), func->getAttr(attr::kStage)}];
  };
  for (auto func : module.getOps<func::FuncOp>()) {
    const DenseSet<Value> &values = frozen[func] = findFrozenValues(func);
    getPeers(func).push_back(llvm::map_to_vector(
        func.getOps<CollectiveOpInterface>(), [&](Operation *op) {
          return op->getNumResults() > 0 && values.contains(op->getResult(0));
        }));
  }

  for (auto func : module.getOps<func::FuncOp>()) {
    if (llvm::all_equal(getPeers(func)))
      continue;
    for (Operation *op :
         findDependents(func, llvm::IsaPred<CollectiveOpInterface>))
      for (Value result : op->getResults())
        frozen[func].erase(result);
  }
  return frozen;
}

/// What is prepared stays in memory anyway, and need not be there twice.
void dropFrozenBarriers(func::FuncOp func) {
  DenseSet<Value> frozen = findFrozenValues(func);
  for (auto barrier : llvm::to_vector(func.getOps<BarrierOp>()))
    if (frozen.contains(barrier)) {
      barrier.replaceAllUsesWith(barrier.getInput());
      barrier.erase();
    }
}

struct HoistFrozen : impl::HoistFrozenBase<HoistFrozen> {
  void runOnOperation() override {
    llvm::MapVector<Attribute, SmallVector<func::FuncOp>> classes;
    for (auto func : getOperation().getOps<func::FuncOp>())
      if (!func->hasAttr(attr::kPrepare))
        classes[func->getAttr(attr::kRanks)].push_back(func);

    llvm::for_each(getOperation().getOps<func::FuncOp>(), dropFrozenBarriers);
    SymbolTable symbols(getOperation());
    auto frozen = findHoistable(getOperation());
    DenseMap<Attribute, SmallVector<bool>> mergesOfStage;
    unsigned nextId = 0;
    for (ArrayRef<func::FuncOp> entries : classes.values()) {
      Preparer preparer(entries.front(),
                        mergesOfStage[entries.front()->getAttr(attr::kStage)]);
      for (func::FuncOp entry : entries)
        preparer.hoistFrom(entry, frozen[entry], nextId);
      if (func::FuncOp prepare = preparer.finish())
        symbols.insert(prepare, entries.front()->getIterator());
    }
  }
};

} // namespace
} // namespace mlir::fp8
