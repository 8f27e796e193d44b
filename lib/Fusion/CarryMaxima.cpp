//===- CarryMaxima.cpp - A weight's amax, from the update before ----------===//
//
// The update has every element of a weight in a register, so it can find the
// amax that the next step needs. That spares the step one read of its weights.
//
//===----------------------------------------------------------------------===//

#include "fp8/Dialect/Analysis.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_CARRYMAXIMA
#include "fp8/Passes.h.inc"

namespace {

/// Whether `op` maps each element of one tensor, as a change of type does.
bool mapsOneTensor(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return generic && linalg::isElementwise(generic) &&
         llvm::all_of(generic.getIndexingMapsArray(),
                      std::mem_fn(&AffineMap::isIdentity)) &&
         generic.getNumDpsInputs() == 1 && generic.getNumDpsInits() == 1 &&
         getAllOperands(op).size() == 2 &&
         generic.getOutputs().front().getDefiningOp<tensor::EmptyOp>();
}

/// The state of which `op` takes the maximum over all elements, if any.
BlockArgument findState(AmaxOp op) {
  Value source = op.getInput();
  while (source.getDefiningOp() && mapsOneTensor(source.getDefiningOp()))
    source = source.getDefiningOp()->getOperand(0);
  auto state = dyn_cast<BlockArgument>(source);
  return state && getNumElements(op) == 1 && getNumElements(state) > 0
             ? state
             : nullptr;
}

/// Computes `value` again, from what `copies` maps its source to.
Value copy(OpBuilder &b, Value value, IRMapping &copies) {
  if (!copies.contains(value)) {
    for (Value operand : value.getDefiningOp()->getOperands())
      copy(b, operand, copies);
    b.clone(*value.getDefiningOp(), copies);
  }
  return copies.lookup(value);
}

func::FuncOp createRefresh(func::FuncOp entry) {
  OpBuilder b(entry.getContext());
  auto refresh = func::FuncOp::create(entry.getLoc(), "refresh",
                                      b.getFunctionType({}, {}));
  refresh->setAttr(attr::kPrepare, b.getUnitAttr());
  refresh->setAttr(attr::kEntry, b.getStringAttr(getEntryName(entry)));
  for (StringRef name : {attr::kLocal, attr::kRanks, attr::kStage})
    if (Attribute value = entry->getAttr(name))
      refresh->setAttr(name, value);
  b.setInsertionPointToEnd(refresh.addEntryBlock());
  func::ReturnOp::create(b, entry.getLoc());
  return refresh;
}

/// By weight, the next value that an op writes over it.
DenseMap<Value, Value> findUpdates(func::FuncOp entry) {
  DenseMap<Value, Value> updates;
  for (OpOperand &result : entry.front().getTerminator()->getOpOperands()) {
    auto update = result.get().getDefiningOp<linalg::GenericOp>();
    if (!update)
      continue;
    auto old = dyn_cast<BlockArgument>(
        update.getTiedOpOperand(cast<OpResult>(result.get()))->get());
    if (old && getArgumentPort(old).isWeight &&
        old == findOldState(entry,
                            getResultPort(entry, result.getOperandNumber())))
      updates[old] = result.get();
  }
  return updates;
}

void carryMaxima(func::FuncOp entry, SymbolTable &symbols) {
  DenseMap<Value, Value> updates = findUpdates(entry);
  func::FuncOp refresh;
  for (auto op : llvm::to_vector(entry.getOps<AmaxOp>())) {
    BlockArgument weight = findState(op);
    // One amax of each weight fits in its update's kernel.
    Value next = updates.lookup(weight);
    if (!next)
      continue;
    updates.erase(weight);
    if (!refresh)
      symbols.insert(refresh = createRefresh(entry),
                     std::next(entry->getIterator()));
    std::string name = getArgumentPort(weight).name + "#amax";
    auto returnMaximum = [&](func::FuncOp func, Value of, Operation *before) {
      OpBuilder b(before);
      IRMapping copies;
      copies.map(weight, of);
      appendResult(func, copy(b, op, copies), Role::Prepared, name);
    };

    (void)refresh.insertArgument(refresh.getNumArguments(), weight.getType(),
                                 entry.getArgAttrDict(weight.getArgNumber()),
                                 weight.getLoc());
    returnMaximum(refresh, refresh.getArguments().back(),
                  refresh.front().getTerminator());
    returnMaximum(entry, next, next.getDefiningOp()->getNextNode());
    op.replaceAllUsesWith(
        Value(appendArgument(entry, op.getType(), Role::Prepared, name)));
  }
  eraseDeadOps(entry);
}

struct CarryMaxima : impl::CarryMaximaBase<CarryMaxima> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (auto func : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      if (getEntryName(func) == "main")
        carryMaxima(func, symbols);
  }
};

} // namespace
} // namespace mlir::fp8
