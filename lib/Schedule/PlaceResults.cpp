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

/// Whether `step` may overwrite `state`. A collective may still be reading it
/// until the copies at the function's end, which wait for all.
bool isDeadAt(Value state, Operation *step) {
  return llvm::all_of(getUsesThroughViews(state), [&](OpOperand *use) {
    return use->getOwner()->isBeforeInBlock(step) &&
           (isa<CopyOp>(step) || !isa<CollectiveOpInterface>(use->getOwner()));
  });
}

void placeResults(func::FuncOp func) {
  Operation *terminator = func.front().getTerminator();
  DenseSet<Value> placed;
  SmallVector<OpOperand *> outputs, states;
  for (OpOperand &result : terminator->getOpOperands()) {
    Value value = stripViews(result.get());
    Value oldState =
        findOldState(func, getResultPort(func, result.getOperandNumber()));
    Operation *step = value.getDefiningOp();
    if (value == oldState || getNumElements(value) == 0)
      continue;
    if (!step || !isStep(step) || (oldState && !isDeadAt(oldState, step)) ||
        !placed.insert(value).second)
      (oldState ? states : outputs).push_back(&result);
  }

  // All old state is read before any is overwritten, so states may swap.
  OpBuilder b(terminator);
  auto copy = [&](OpOperand *result) {
    result->set(CopyOp::create(b, terminator->getLoc(), result->get()));
  };
  for (OpOperand *result : states)
    if (isa<BlockArgument>(stripViews(result->get())))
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
