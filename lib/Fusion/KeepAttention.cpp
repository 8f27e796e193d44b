//===- KeepAttention.cpp - Hands attention's results to its gradient ------===//

#include "Fusion/CudnnAttention.h"
#include "fp8/Dialect/Builders.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_KEEPATTENTION
#include "fp8/Passes.h.inc"

namespace {

Value stripBarrier(Value tensor) {
  auto barrier = tensor ? tensor.getDefiningOp<BarrierOp>() : nullptr;
  return barrier ? barrier.getInput() : tensor;
}

/// Whether `copy` is `tensor` as the backward pass receives or recomputes it.
/// `known` maps values to their copies.
bool isSame(Value tensor, Value copy, DenseMap<Value, Value> &known) {
  tensor = stripBarrier(tensor);
  copy = stripBarrier(copy);
  if (tensor == copy || (tensor && copy && known.lookup(tensor) == copy))
    return true;
  auto first = dyn_cast_or_null<OpResult>(tensor),
       second = dyn_cast_or_null<OpResult>(copy);
  return first && second &&
         first.getResultNumber() == second.getResultNumber() &&
         OperationEquivalence::isEquivalentTo(
             first.getOwner(), second.getOwner(),
             [&](Value a, Value b) { return success(isSame(a, b, known)); },
             [&](Value a, Value b) { known[a] = b; },
             OperationEquivalence::IgnoreLocations);
}

/// The latest attention before `gradient` of which it is the gradient. So in a
/// block that is recomputed, the first run still keeps nothing.
AttentionOp findForward(AttentionGradOp gradient) {
  AttentionOp latest;
  Value received = gradient.getQuery();
  for (Value query : {received, stripBarrier(received)})
    for (Operation *user : query.getUsers()) {
      auto op = dyn_cast<AttentionOp>(user);
      DenseMap<Value, Value> known;
      if (op && op.getQuery() == query &&
          isSame(op.getKey(), gradient.getKey(), known) &&
          isSame(op.getValue(), gradient.getValue(), known) &&
          isSame(op.getMask(), gradient.getMask(), known) &&
          op.getScale() == gradient.getScale() &&
          op.getCausal() == gradient.getCausal() &&
          op.getWindow() == gradient.getWindow() && !op.getPosition() &&
          op->isBeforeInBlock(gradient) &&
          (!latest || latest->isBeforeInBlock(op)))
        latest = op;
    }
  return latest;
}

AttentionOp addLogSums(AttentionOp op) {
  if (op.getLogSums())
    return op;
  LocBuilder b(op.getLoc(), op);
  auto both =
      AttentionOp::create(b,
                          TypeRange{op.getResult().getType(),
                                    AttentionOp::getLogSumsType(op.getQuery())},
                          op->getOperands(), op.getProperties(),
                          llvm::to_vector(op->getDiscardableAttrs()));
  op.getResult().replaceAllUsesWith(both.getResult());
  op.erase();
  return both;
}

void keepResults(AttentionGradOp gradient) {
  AttentionOp forward = findForward(gradient);
  if (!forward)
    return;
  bool isRecomputed = forward.getQuery() == gradient.getQuery();
  LocBuilder b(gradient.getLoc(), gradient);
  for (Value result : addLogSums(forward)->getResults())
    gradient.getGivenMutable().append(
        isRecomputed ? result : BarrierOp::create(b, result));
}

struct KeepAttention : impl::KeepAttentionBase<KeepAttention> {
  using KeepAttentionBase::KeepAttentionBase;

  void runOnOperation() override {
    FailureOr<Target> parsed =
        Target::parse(target, UnknownLoc::get(&getContext()));
    if (failed(parsed))
      return signalPassFailure();
    if (!parsed->isGpu())
      return;
    for (auto func : getOperation().getOps<func::FuncOp>())
      for (auto op : func.getOps<AttentionGradOp>())
        if (op.getKept().empty() && !op.getMaskGrad() &&
            findCudnnObstacle(op, *parsed).empty())
          keepResults(op);
  }
};

} // namespace
} // namespace mlir::fp8
