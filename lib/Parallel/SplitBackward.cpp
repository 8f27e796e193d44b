//===- SplitBackward.cpp - Makes the backward pass an entry point ---------===//
//
// `backward` starts as a copy of `main`. In it, each barrier gives way to an
// input that `main` returns, unless the tensor is to be had for nothing. Then
// each function drops the other's results, and all that only they needed.
//
//===----------------------------------------------------------------------===//

#include "Dialect/Trained.h"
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

/// The results that are gradients, or state that records them. A gradient that
/// is all zeros passes no barrier, so only its name tells.
BitVector findGradients(func::FuncOp func) {
  BitVector gradients;
  for (unsigned index : llvm::seq(func.getNumResults())) {
    BlockArgument source = findGradientSource(func, index);
    gradients.push_back(
        source &&
        (func.getArgAttr(source.getArgNumber(), attr::kWeight) ||
         func.getArgAttr(source.getArgNumber(), attr::kRequiresGrad)));
  }
  if (gradients.none())
    return gradients;
  DenseSet<Operation *> late = findDependents(func, llvm::IsaPred<BarrierOp>);
  for (OpOperand &result : func.front().getTerminator()->getOpOperands())
    if (getResultPort(func, result.getOperandNumber()).role == Role::State &&
        late.contains(result.get().getDefiningOp()))
      gradients.set(result.getOperandNumber());
  return gradients;
}

/// The arguments that are gradients of outputs.
BitVector findSeeds(func::FuncOp func) {
  BitVector seeds(func.getNumArguments());
  for (unsigned index : llvm::seq(func.getNumResults()))
    if (BlockArgument seed =
            findArgument(func, getResultPort(func, index).name + ".grad"))
      seeds.set(seed.getArgNumber());
  return seeds;
}

/// Also drops those of `arguments` that only these results needed.
void dropResults(func::FuncOp func, const BitVector &results,
                 BitVector arguments) {
  func.front().getTerminator()->eraseOperands(results);
  (void)func.eraseResults(results);
  eraseDeadOps(func);
  for (BlockArgument argument : func.getArguments())
    if (!argument.use_empty())
      arguments.reset(argument.getArgNumber());
  (void)func.eraseArguments(arguments);
}

func::FuncOp splitOffBackward(func::FuncOp main, BitVector gradients) {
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
  dropResults(main, gradients, findSeeds(main));
  dropResults(backward, outputs, findSeeds(backward).flip());
  return backward;
}

struct SplitBackward : impl::SplitBackwardBase<SplitBackward> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto main = module.lookupSymbol<func::FuncOp>("main");
    if (!main || isLocal(main))
      return;
    BitVector gradients = findGradients(main);
    if (gradients.none())
      return;
    if (Operation *taken = module.lookupSymbol("backward")) {
      emitError(taken->getLoc(), "the name @backward is reserved");
      return signalPassFailure();
    }
    if (failed(checkPropagated(main)))
      return signalPassFailure();
    module.insert(std::next(main->getIterator()),
                  splitOffBackward(main, gradients));
  }
};

} // namespace
} // namespace mlir::fp8
