//===- Differentiate.cpp - Appends the backward pass to main --------------===//

#include "Autodiff/Precision.h"
#include "Autodiff/Tape.h"
#include "fp8/Dialect/Analysis.h"
#include "fp8/Dialect/Options.h"
#include "fp8/Passes.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_DIFFERENTIATE
#include "fp8/Passes.h.inc"

namespace {

/// An op's block is the outermost module around it that a pattern matches. One
/// without a path goes with the op before it.
FailureOr<Tape::Blocks> findBlocks(func::FuncOp func, StringRef patterns) {
  SetVector<StringRef> modules;
  modules.insert("");
  for (Operation &op : func.front())
    modules.insert_range(getAncestors(findPath(&op).value_or("")));
  llvm::StringSet<> matched;
  for (StringRef pattern : splitList(patterns)) {
    auto matches = matchLayers(modules.getArrayRef(), pattern, "recompute",
                               UnknownLoc::get(func.getContext()));
    if (failed(matches))
      return failure();
    matched.insert_range(*matches);
  }

  Tape::Blocks blocks;
  StringRef path;
  for (Operation &op : func.front().without_terminator()) {
    // No stage can compute again what another sent it.
    if (isa<HandoffOp>(op))
      continue;
    path = findPath(&op).value_or(path);
    for (StringRef ancestor : getAncestors(path))
      if (matched.contains(ancestor))
        blocks.try_emplace(&op, ancestor);
  }
  return blocks;
}

LogicalResult seedLoss(func::FuncOp func, Tape &tape) {
  Value loss = func.getNumResults() > 0
                   ? func.front().getTerminator()->getOperand(0)
                   : nullptr;
  if (!loss || getResultPort(func, 0).role != Role::Output ||
      getNumElements(loss) != 1 || !isa<FloatType>(getElementTypeOrSelf(loss)))
    return emitError(func.getLoc())
           << "to be trained, @" << func.getName()
           << " must return the loss first, as a single float; it returns ("
           << func.getResultTypes() << ")";
  LocBuilder &b = tape.getBuilder();
  TypedAttr one = b.getFloatAttr(getElementTypeOrSelf(loss), 1);
  tape.addGradient(loss,
                   BarrierOp::create(b, createFill(b, getShape(loss), one)));
  return success();
}

void seedOutputs(func::FuncOp func, Tape &tape) {
  for (OpOperand &result : func.front().getTerminator()->getOpOperands()) {
    Port port = getResultPort(func, result.getOperandNumber());
    if (port.role != Role::Output || !tape.needsGradient(result.get()))
      continue;
    Value gradient =
        appendArgument(func, port.type, Role::Input, port.name + ".grad");
    tape.addGradient(result.get(),
                     BarrierOp::create(tape.getBuilder(), gradient));
  }
}

struct Differentiate : impl::DifferentiateBase<Differentiate> {
  using DifferentiateBase::DifferentiateBase;

  void runOnOperation() override {
    for (auto func : getOperation().getOps<func::FuncOp>())
      if (getEntryName(func) == "main" && failed(differentiate(func)))
        return signalPassFailure();
  }

  LogicalResult differentiate(func::FuncOp func) {
    if (isLocal(func) || !func.getOps<BarrierOp>().empty())
      return emitError(func.getLoc())
             << "@" << func.getName() << " cannot be differentiated: it is "
             << (isLocal(func) ? "partitioned" : "differentiated")
             << " already";
    FailureOr<Type> reduced =
        parseDtype(reduceDtype, "reduce-dtype", &getContext());
    FailureOr<Tape::Blocks> blocks = findBlocks(func, recompute);
    if (failed(reduced) || failed(blocks))
      return failure();

    auto sources = llvm::to_vector_of<Value>(llvm::make_filter_range(
        func.getArguments(), [&](BlockArgument argument) {
          return isTrainable(argument) ||
                 (!ofLoss && func.getArgAttr(argument.getArgNumber(),
                                             attr::kRequiresGrad));
        }));
    Tape tape(func, sources, *blocks);
    if (!ofLoss)
      seedOutputs(func, tape);
    else if (failed(seedLoss(func, tape)))
      return failure();

    // Ranks add up a matrix's gradient at once, which frees its memory. Those
    // of vectors wait for the end, where they can travel together.
    DenseMap<Value, Value> gradients;
    if (failed(tape.rewind([&](Value source) {
          if (getShape(source).size() > 1)
            gradients[source] = finish(source, tape, *reduced);
        })))
      return failure();
    for (Value source : sources)
      if (!gradients.contains(source))
        gradients[source] = finish(source, tape, *reduced);

    for (Value source : sources)
      publish(func, cast<BlockArgument>(source), gradients[source]);
    eraseDeadOps(func);
    if (ofLoss && func.getOps<GradientOp>().empty())
      return emitError(func.getLoc(),
                       "there is nothing to train: the loss "
                       "depends on no weight that is not frozen");
    return success();
  }

  static Value finish(Value source, Tape &tape, Type reduced) {
    Value gradient = tape.getGradient(source);
    Port port = getArgumentPort(cast<BlockArgument>(source));
    if (!gradient || !port.isWeight)
      return gradient;
    LocBuilder &b = tape.getBuilder();
    b.setLoc(NameLoc::get(b.getStringAttr(port.name), source.getLoc()));
    gradient = undoWidening(b, gradient);
    gradient = GradientOp::create(
        b, reduced ? port.type.clone(reduced) : gradient.getType(), port.name,
        gradient);
    return convertElements(b, gradient, port.type.getElementType());
  }

  void publish(func::FuncOp func, BlockArgument source, Value gradient) {
    Port port = getArgumentPort(source);
    if (!gradient) {
      if (port.isWeight)
        reportNote(getOperation(), port.name,
                   "no gradient reaches it, so it is not trained");
      return;
    }
    appendResult(func, gradient, Role::Output, port.name + ".grad");
    if (port.isWeight)
      for (auto entry : getOperation().getOps<func::FuncOp>())
        if (BlockArgument weight = findArgument(entry, port.name))
          changeRole(weight, Role::Input);
  }
};

} // namespace
} // namespace mlir::fp8
