//===- PlaceResults.cpp - Gives each result a step that writes it ---------===//
//
// Afterwards, the memory of a returned value is that of the function's result:
// the caller's output, or the state that it replaces.
//
//===----------------------------------------------------------------------===//

#include "fp8/Dialect/Program.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_PLACERESULTS
#include "fp8/Passes.h.inc"

namespace {

/// Whether `step` may overwrite what `uses` read. A collective may still be
/// reading it, unless the step waits for that, as copies and launches in place
/// do.
bool isDeadAt(ArrayRef<OpOperand *> uses, Operation *step, bool waits) {
  return llvm::all_of(uses, [&](OpOperand *use) {
    return use->getOwner()->isBeforeInBlock(step) &&
           (waits || !isa<CollectiveOpInterface>(use->getOwner()));
  });
}

/// Gives a launch a copy to overwrite, unless the tensor is an intermediate or
/// state that gets a next value, and is of no further use.
void protectOverwritten(OpOperand &target,
                        const DenseSet<Value> &replacedState) {
  Operation *launch = target.getOwner();
  Value tensor = stripViews(target.get());
  SmallVector<OpOperand *> others = getUsesThroughViews(tensor);
  llvm::erase(others, &target);
  bool isWritable = tensor.getDefiningOp() ? isStep(tensor.getDefiningOp())
                                           : replacedState.contains(tensor);
  if (isWritable && isDeadAt(others, launch, /*waits=*/true))
    return;
  OpBuilder b(launch);
  target.set(CopyOp::create(b, launch->getLoc(), target.get()));
}

/// Gives a join a copy, unless a step writes the piece for the join alone.
void separatePiece(OpOperand &piece) {
  Value tensor = stripViews(piece.get());
  if (Operation *step = tensor.getDefiningOp();
      step && isStep(step) && getStorage(tensor) == tensor &&
      getUsesThroughViews(tensor).size() == 1)
    return;
  OpBuilder b(piece.getOwner());
  piece.set(CopyOp::create(b, piece.getOwner()->getLoc(), piece.get()));
}

void placeResults(func::FuncOp func) {
  Operation *terminator = func.front().getTerminator();
  auto oldStates = llvm::map_to_vector(
      llvm::seq(func.getNumResults()), [&](unsigned index) -> Value {
        return findOldState(func, getResultPort(func, index));
      });
  DenseSet<Value> replacedState(llvm::from_range, oldStates);
  for (auto launch : func.getOps<LaunchOp>())
    for (OpOperand &target : launch.getOverwrittenMutable())
      protectOverwritten(target, replacedState);
  for (auto join : func.getOps<JoinOp>())
    llvm::for_each(join.getPiecesMutable(), separatePiece);

  DenseSet<Value> placed;
  SmallVector<OpOperand *> outputs, states;
  for (auto [result, oldState] :
       llvm::zip(terminator->getOpOperands(), oldStates)) {
    Value value = getStorage(result.get());
    Operation *step = value.getDefiningOp();
    if (value == oldState || getNumElements(value) == 0)
      continue;
    if (!step || !isStep(step) ||
        (oldState &&
         !isDeadAt(getUsesOfStorage(oldState), step, isa<CopyOp>(step))) ||
        !placed.insert(value).second)
      (oldState ? states : outputs).push_back(&result);
  }

  // All old state is read before any is overwritten, so states may swap.
  OpBuilder b(terminator);
  auto copy = [&](OpOperand *result) {
    result->set(CopyOp::create(b, terminator->getLoc(), result->get()));
  };
  for (OpOperand *result : states)
    if (isa<BlockArgument>(getStorage(result->get())))
      copy(result);
  llvm::for_each(outputs, copy);
  llvm::for_each(states, copy);
}

struct PlaceResults : impl::PlaceResultsBase<PlaceResults> {
  void runOnOperation() override {
    llvm::for_each(getOperation().getOps<func::FuncOp>(), placeResults);
  }
};

} // namespace
} // namespace mlir::fp8
