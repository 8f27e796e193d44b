//===- SplitBackward.cpp - Makes the backward pass an entry point ---------===//
//
// `backward` starts as a copy of `main`. In it, each barrier gives way to an
// input that `main` returns, unless the tensor is to be had for nothing. Then
// each function drops the other's results, and all that only they needed.
//
//===----------------------------------------------------------------------===//

#include "Parallel/Layout.h"
#include "fp8/Dialect/Analysis.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_SPLITBACKWARD
#include "fp8/Passes.h.inc"

namespace {

/// Whether a later call can have `value` without any work. State will have
/// moved on by then.
bool isAtHand(Value value, const DenseSet<Value> &frozen) {
  Operation *op = value.getDefiningOp();
  if (!op)
    return getArgumentPort(cast<BlockArgument>(value)).role != Role::State;
  if (isa<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(op))
    return isAtHand(op->getOperand(0), frozen);
  return frozen.contains(value) || isSourceless(op);
}

/// Also drops the arguments that only those results needed.
void dropResults(func::FuncOp func, const BitVector &results,
                 bool keepsUnused) {
  BitVector arguments(func.getNumArguments());
  for (BlockArgument argument : func.getArguments())
    arguments[argument.getArgNumber()] = !keepsUnused || !argument.use_empty();
  func.front().getTerminator()->eraseOperands(results);
  (void)func.eraseResults(results);
  eraseDeadOps(func);
  for (BlockArgument argument : func.getArguments())
    if (!argument.use_empty())
      arguments.reset(argument.getArgNumber());
  (void)func.eraseArguments(arguments);
}

func::FuncOp splitOffBackward(func::FuncOp main) {
  DenseSet<Operation *> isBackward =
      findDependents(main, llvm::IsaPred<BarrierOp, GradientOp>);
  BitVector gradients;
  for (Value result : main.front().getTerminator()->getOperands())
    gradients.push_back(isBackward.contains(result.getDefiningOp()));

  IRMapping copies;
  func::FuncOp backward = main.clone(copies);
  backward.setName("backward");
  backward->removeAttr(attr::kEntry);
  BitVector outputs = gradients;
  outputs.flip();

  DenseSet<Value> frozen = findFrozenValues(main);
  DenseMap<Value, BlockArgument> saved;
  for (auto barrier : main.getOps<BarrierOp>()) {
    Value tensor = barrier.getInput(), source = copies.lookup(tensor);
    if (!isAtHand(tensor, frozen)) {
      BlockArgument &input = saved[tensor];
      if (!input) {
        std::string name = "saved." + std::to_string(saved.size() - 1);
        ShardingAttr sharding = getRecordedSharding(tensor);
        appendResult(main, tensor, Role::Output, name);
        main.setResultAttr(gradients.size(), attr::kSharding, sharding);
        gradients.push_back(false);
        input = appendArgument(backward, tensor.getType(), Role::Input, name);
        backward.setArgAttr(input.getArgNumber(), attr::kSharding, sharding);
      }
      source = input;
    }
    copies.lookup(barrier.getResult()).replaceAllUsesWith(source);
  }
  dropResults(main, gradients, /*keepsUnused=*/true);
  dropResults(backward, outputs, /*keepsUnused=*/false);
  return backward;
}

struct SplitBackward : impl::SplitBackwardBase<SplitBackward> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto main = module.lookupSymbol<func::FuncOp>("main");
    if (!main || isLocal(main) || main.getOps<BarrierOp>().empty() ||
        llvm::any_of(getPorts(main), [](const Port &port) {
          return port.isWeight && port.role == Role::State;
        }))
      return;
    if (Operation *taken = module.lookupSymbol("backward")) {
      emitError(taken->getLoc(), "the name @backward is reserved");
      return signalPassFailure();
    }
    if (failed(checkPropagated(main)))
      return signalPassFailure();
    module.insert(std::next(main->getIterator()), splitOffBackward(main));
  }
};

} // namespace
} // namespace mlir::fp8
