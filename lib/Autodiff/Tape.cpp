//===- Tape.cpp - Gathers gradients, and decides what is kept for them ----===//
//
// What a rule recalls is either received through a barrier, and so stays in
// memory from the forward pass, or computed again from what is. Elementwise ops
// are computed again whenever their operands take no more memory than their
// result: silu(a) is, from a, but the sum of two activations is not.
//
//===----------------------------------------------------------------------===//

#include "Autodiff/Tape.h"
#include "fp8/Dialect/Analysis.h"

namespace mlir::fp8 {

static SetVector<Value> getTensorOperands(Operation *op) {
  SetVector<Value> tensors;
  for (Value operand : getAllOperands(op))
    if (isa<TensorType>(operand.getType()))
      tensors.insert(operand);
  return tensors;
}

static Value addTensors(LocBuilder &b, Value lhs, Value rhs) {
  if (!lhs || !rhs)
    return lhs ? lhs : rhs;
  return createMap(b, getTensorType(lhs), {lhs, rhs},
                   [](LocBuilder &b, ValueRange in) {
                     return arith::AddFOp::create(b, in[0], in[1]);
                   });
}

Tape::Tape(func::FuncOp func, ArrayRef<Value> sources, const Blocks &blocks)
    : b(func.getLoc(), func.front().getTerminator()), sources(sources),
      active(llvm::from_range, sources), weights(findWeightValues(func)) {
  for (Operation &op : func.front().without_terminator()) {
    forward.push_back(&op);
    bool isActive = !isa<DetachOp>(op) &&
                    llvm::any_of(getAllOperands(&op), [&](Value operand) {
                      return needsGradient(operand);
                    });
    auto block = blocks.find(&op);
    for (Value result : op.getResults()) {
      if (!isa<TensorType>(result.getType()))
        continue;
      if (isActive && isa<FloatType>(getElementTypeOrSelf(result)))
        active.insert(result);
      // What leaves a block is the next one's input, and is kept.
      if (block != blocks.end() && !weights.contains(result) &&
          !isSourceless(&op) &&
          llvm::all_of(result.getUsers(), [&](Operation *user) {
            auto other = blocks.find(func.front().findAncestorOpInBlock(*user));
            return other != blocks.end() && other->second == block->second;
          }))
        insideBlocks.insert(result);
      weigh(result);
    }
  }
}

/// Records in `cheap` the bytes to keep in place of `tensor`, if no more.
void Tape::weigh(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (weights.contains(tensor) ||
      (structured ? structured.getNumReductionLoops() > 0
                  : !isa<tensor::ExpandShapeOp, tensor::CollapseShapeOp,
                         tensor::EmptyOp, DetachOp>(op)))
    return;
  int64_t bytes = 0;
  for (Value operand : getTensorOperands(op))
    if (!weights.contains(operand) &&
        getNumElements(operand) >= getNumElements(tensor))
      bytes += cheap.lookup_or(operand, getTensorBytes(getTensorType(operand)));
  if (bytes <= getTensorBytes(getTensorType(tensor)))
    cheap[tensor] = bytes;
}

Value Tape::recall(Value tensor) {
  if (Operation *op = tensor.getDefiningOp(); op && isSourceless(op))
    return tensor;
  return cheap.contains(tensor) ? recompute(tensor) : keep(tensor);
}

Value Tape::keep(Value tensor) {
  if (insideBlocks.contains(tensor))
    return recompute(tensor);
  Value &barrier = received[tensor];
  if (!barrier)
    barrier = BarrierOp::create(b, tensor);
  return barrier;
}

Value Tape::recompute(Value tensor) {
  if (!recomputed.contains(tensor)) {
    Operation *op = tensor.getDefiningOp();
    IRMapping mapping;
    for (Value operand : getTensorOperands(op))
      mapping.map(operand, isa<LinearOp>(op) ? keep(operand) : recall(operand));
    recomputed.map(op->getResults(), b.clone(*op, mapping)->getResults());
  }
  return recomputed.lookup(tensor);
}

void Tape::addGradient(Value tensor, Value term) {
  if (!needsGradient(tensor))
    return;
  Terms &sums = terms[tensor];
  Value &sum = term.getDefiningOp<LinearOp>() ? sums.products : sums.others;
  sum = addTensors(b, sum,
                   convertElements(b, term, getElementTypeOrSelf(tensor)));
}

void Tape::addGradient(Value tensor, unsigned dim, Interval run, Value term) {
  if (!needsGradient(tensor))
    return;
  Value &sum = terms[tensor].runs[{dim, run}];
  sum = addTensors(b, sum,
                   convertElements(b, term, getElementTypeOrSelf(tensor)));
}

/// Concatenates each chain of runs that do not overlap, with zeros between.
void Tape::joinRuns(Value tensor) {
  TypedAttr zero = b.getZeroAttr(getElementTypeOrSelf(tensor));
  auto runs = std::exchange(terms[tensor].runs, {});
  while (!runs.empty()) {
    unsigned dim = runs.begin()->first.first;
    SmallVector<Value> pieces;
    int64_t end = 0;
    auto fillUpTo = [&](int64_t next) {
      SmallVector<int64_t> shape(getShape(tensor));
      shape[dim] = next - end;
      if (next > end)
        pieces.push_back(createFill(b, shape, zero));
    };
    std::erase_if(runs, [&](const auto &entry) {
      Interval run = entry.first.second;
      if (entry.first.first != dim || run.begin < end)
        return false;
      fillUpTo(run.begin);
      pieces.push_back(entry.second);
      end = run.begin + run.size;
      return true;
    });
    fillUpTo(getShape(tensor)[dim]);
    addGradient(tensor, pieces.size() == 1
                            ? pieces.front()
                            : tensor::ConcatOp::create(b, dim, pieces));
  }
}

Value Tape::getGradient(Value tensor) {
  if (!terms.contains(tensor))
    return {};
  joinRuns(tensor);
  Terms &sums = terms[tensor];
  return sums.others =
             addTensors(b, std::exchange(sums.products, {}), sums.others);
}

LogicalResult Tape::rewind(function_ref<void(Value)> finished) {
  DenseMap<Operation *, SmallVector<Value>> firstUsedBy;
  SetVector<Value> unused(llvm::from_range, sources);
  for (Operation *op : forward)
    for (Value operand : getAllOperands(op))
      if (unused.remove(operand))
        firstUsedBy[op].push_back(operand);

  for (Operation *op : llvm::reverse(forward)) {
    b.setLoc(op->getLoc());
    if (llvm::any_of(op->getResults(),
                     [&](Value result) { return terms.contains(result); })) {
      auto structured = dyn_cast<linalg::LinalgOp>(op);
      auto rule = dyn_cast<DifferentiableOpInterface>(op);
      if (!structured && !rule)
        return op->emitOpError("has no gradient, but lies between a trained "
                               "weight and the result");
      if (failed(rule ? rule.emitGradients(*this)
                      : emitStructuredGradients(structured, *this)))
        return failure();
    }
    llvm::for_each(firstUsedBy.lookup(op), finished);
  }
  llvm::for_each(unused, finished);
  return success();
}

} // namespace mlir::fp8
