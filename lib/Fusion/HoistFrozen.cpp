//===- HoistFrozen.cpp - Computes what depends only on weights once -------===//

#include "fp8/Dialect/Analysis.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_HOISTFROZEN
#include "fp8/Passes.h.inc"

namespace {

/// The `prepare` function of one class of ranks. Entry points that derive the
/// same tensor from the same weights share it.
class Preparer {
public:
  explicit Preparer(func::FuncOp first) : b(first.getContext()) {
    func = func::FuncOp::create(first.getLoc(), "prepare",
                                b.getFunctionType({}, {}));
    func->setAttr(attr::kLocal, b.getUnitAttr());
    func->setAttr(attr::kPrepare, b.getUnitAttr());
    if (Attribute ranks = first->getAttr(attr::kRanks))
      func->setAttr(attr::kRanks, ranks);
    b.setInsertionPointToEnd(func.addEntryBlock());
  }

  /// Makes `entry` take as arguments the frozen values that it needs.
  void hoistFrom(func::FuncOp entry, unsigned &nextId) {
    DenseSet<Value> frozen = findFrozenValues(entry);
    auto isHoisted = [&](Operation *op) {
      op = entry.front().findAncestorOpInBlock(*op);
      return op->getNumResults() > 0 && frozen.contains(op->getResult(0));
    };
    auto hoisted = llvm::filter_to_vector(
        llvm::make_pointer_range(entry.front()), isHoisted);

    IRMapping copies;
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
        unsigned index = entry.getNumArguments();
        (void)entry.insertArgument(index, result.getType(), named->second,
                                   result.getLoc());
        result.replaceUsesWithIf(entry.getArgument(index), [&](OpOperand &use) {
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
      if (!weight) {
        (void)func.insertArgument(func.getNumArguments(), value.getType(), port,
                                  value.getLoc());
        weight = func.getArguments().back();
      }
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
    for (Operation *earlier : alike)
      if (Equivalence::isEquivalentTo(earlier, clone,
                                      Equivalence::IgnoreLocations)) {
        copies.map(op->getResults(), earlier->getResults());
        return clone->erase();
      }
    alike.push_back(clone);
  }

  OpBuilder b;
  func::FuncOp func;
  DenseMap<std::pair<Attribute, Type>, Value> weights;
  DenseMap<llvm::hash_code, SmallVector<Operation *, 1>> clones;
  llvm::MapVector<Value, DictionaryAttr> results;
};

struct HoistFrozen : impl::HoistFrozenBase<HoistFrozen> {
  void runOnOperation() override {
    llvm::MapVector<Attribute, SmallVector<func::FuncOp>> classes;
    for (auto func : getOperation().getOps<func::FuncOp>())
      if (!func->hasAttr(attr::kPrepare))
        classes[func->getAttr(attr::kRanks)].push_back(func);

    SymbolTable symbols(getOperation());
    unsigned nextId = 0;
    for (ArrayRef<func::FuncOp> entries : classes.values()) {
      Preparer preparer(entries.front());
      for (func::FuncOp entry : entries)
        preparer.hoistFrom(entry, nextId);
      if (func::FuncOp prepare = preparer.finish())
        symbols.insert(prepare, entries.front()->getIterator());
    }
  }
};

} // namespace
} // namespace mlir::fp8
