//===- UnrollMicrobatches.cpp - Turns an axis of ranks into time ----------===//
//
// Up to here a microbatch has been a rank along the mesh's first axis, so the
// sharding rules have found what varies with it and what is summed over it. The
// function becomes three stretches: what the microbatches need, such as codes
// of weights and the count of labels; the microbatches; and the rest.
//
//===----------------------------------------------------------------------===//

#include "Parallel/Timetable.h"
#include "fp8/Dialect/Builders.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_UNROLLMICROBATCHES
#include "fp8/Passes.h.inc"

namespace {

bool crossesMicrobatches(Operation *op) {
  return isa<CollectiveOpInterface, AllSliceOp, AxisIndexOp>(op) &&
         cast<StringAttr>(*op->getInherentAttr("axis")) == kMicrobatchAxis;
}

bool isTotal(Operation *op) {
  return isa<AllReduceOp>(op) && crossesMicrobatches(op);
}

std::optional<unsigned> findMicrobatchDim(const Port &port) {
  if (port.sharding)
    for (const Split &split : port.sharding.getSplits())
      if (split.axis == kMicrobatchAxis)
        return split.dim;
  return std::nullopt;
}

class Unroller {
public:
  Unroller(func::FuncOp func, int64_t count)
      : func(func), b(func.getLoc(), func.front().getTerminator()),
        copies(count),
        backward(findDependents(func, llvm::IsaPred<BarrierOp>)) {}

  LogicalResult run() {
    auto ops = llvm::to_vector(
        llvm::make_pointer_range(func.front().without_terminator()));
    if (failed(findVarying(ops)) || failed(findEarly(ops)) ||
        failed(cutArguments()))
      return failure();
    std::vector<Run> runs = orderRuns(
        func,
        llvm::filter_to_vector(
            ops,
            [&](Operation *op) { return !early.contains(op) && repeats(op); }),
        copies.size());

    for (Operation *op : ops)
      if (early.contains(op))
        for (size_t index : llvm::seq(repeats(op) ? copies.size() : 1))
          emit(op, index);
    for (auto [op, index] : runs)
      emit(op, index);
    for (Operation *op : ops)
      if (!early.contains(op) && !repeats(op))
        emit(op, 0);
    if (failed(joinResults()))
      return failure();

    for (Operation *op : llvm::reverse(ops))
      if (repeats(op))
        op->erase();
    func.setType(
        b.getFunctionType(func.front().getArgumentTypes(),
                          func.front().getTerminator()->getOperandTypes()));
    return success();
  }

private:
  bool repeats(Operation *op) const {
    return isTotal(op) || llvm::any_of(op->getResults(), [&](Value result) {
             return varying.contains(result);
           });
  }

  static LogicalResult refuse(Operation *op, StringRef why) {
    return emitError(op->getLoc())
           << "microbatches: " << describeOrigin(op) << " " << why
           << ". The loss must be a sum over examples, divided by at most a "
              "count that follows from the inputs, and dimension 0 of each "
              "input "
              "must be the batch";
  }

  LogicalResult findVarying(ArrayRef<Operation *> ops) {
    for (BlockArgument argument : func.getArguments())
      if (findMicrobatchDim(getArgumentPort(argument)))
        varying.insert(argument);
    auto varies = [&](Value value) { return varying.contains(value); };
    for (Operation *op : ops) {
      if (isTotal(op))
        continue;
      if (crossesMicrobatches(op) && isa<CollectiveOpInterface>(op))
        return refuse(op, "is needed for the whole batch at once");
      if (crossesMicrobatches(op) || llvm::any_of(getAllOperands(op), varies))
        varying.insert_range(op->getResults());
    }

    // Each microbatch gathers the weights again, rather than all staying whole.
    DenseSet<Value> weights = findWeightValues(func);
    for (auto gather : func.getOps<AllGatherOp>())
      if (weights.contains(gather.getInput()) &&
          llvm::all_of(gather->getUsers(), [&](Operation *user) {
            return repeats(func.front().findAncestorOpInBlock(*user));
          }))
        varying.insert(gather);
    return success();
  }

  LogicalResult findEarly(ArrayRef<Operation *> ops) {
    Operation *total = nullptr;
    for (Operation *op : llvm::reverse(ops)) {
      bool isEarly = early.contains(op);
      if (isEarly && isTotal(op))
        total = op;
      if (isEarly && repeats(op) && isa<ProductOpInterface, EmbeddingOp>(op))
        return refuse(total, "combines all microbatches before any can finish");
      if (isEarly || repeats(op))
        for (Value operand : getAllOperands(op))
          if (operand.getDefiningOp() &&
              (isEarly || !varying.contains(operand)))
            early.insert(operand.getDefiningOp());
    }
    return success();
  }

  /// A rank holds its share of each microbatch, as the parts of a split.
  FailureOr<ShardingAttr> withoutMicrobatches(const Port &port, unsigned dim) {
    ArrayRef<Split> along = port.sharding.getSplits(dim);
    int64_t count = copies.size();
    if (along.size() > 2 || along.front().axis != kMicrobatchAxis ||
        along.front().parts ||
        along.front().chunk * count != port.statedShape[dim])
      return emitError(func.getLoc()) << "microbatches: '" << port.name
                                      << "' cannot be cut as " << port.sharding;
    SmallVector<Split> splits(port.sharding.getSplits());
    llvm::erase(splits, along.front());
    for (Split &split : splits)
      if (split.dim == dim) {
        split.chunk *= count;
        split.parts = b.getDenseI64ArrayAttr(SmallVector<int64_t>(count, 1));
      }
    return ShardingAttr::get(b.getContext(), port.type.getRank(), splits);
  }

  LogicalResult cutArguments() {
    for (BlockArgument argument : func.getArguments()) {
      Port port = getArgumentPort(argument);
      std::optional<unsigned> dim = findMicrobatchDim(port);
      if (!dim)
        continue;
      FailureOr<ShardingAttr> sharding = withoutMicrobatches(port, *dim);
      if (failed(sharding))
        return failure();
      func.setArgAttr(argument.getArgNumber(), attr::kSharding, *sharding);
      SmallVector<int64_t> shape(getShape(argument));
      Interval run{0, shape[*dim]};
      shape[*dim] *= static_cast<int64_t>(copies.size());
      argument.setType(port.type.clone(shape));
      for (IRMapping &copy : copies) {
        Value slice = createSlice(b, argument, *dim, run);
        copy.map(argument, slice);
        if (slice != argument)
          unreadSlices.insert(slice);
        run.begin += run.size;
      }
    }
    return success();
  }

  LogicalResult joinResults() {
    for (OpOperand &result : func.front().getTerminator()->getOpOperands()) {
      Port port = getResultPort(func, result.getOperandNumber());
      std::optional<unsigned> dim = findMicrobatchDim(port);
      if (!dim)
        continue;
      FailureOr<ShardingAttr> sharding = withoutMicrobatches(port, *dim);
      if (failed(sharding))
        return failure();
      func.setResultAttr(result.getOperandNumber(), attr::kSharding, *sharding);
      result.set(tensor::ConcatOp::create(
          b, *dim, llvm::map_to_vector(copies, [&](const IRMapping &copy) {
            return copy.lookupOrDefault(result.get());
          })));
    }
    return success();
  }

  void emit(Operation *op, size_t index) {
    b.setLoc(op->getLoc());
    IRMapping &copy = copies[index];
    auto position = static_cast<int64_t>(index);
    // A slice may become a copy, which should not be made before its turn.
    for (Value operand : getAllOperands(op))
      if (Value slice = copy.lookupOrNull(operand); unreadSlices.erase(slice))
        slice.getDefiningOp()->moveBefore(func.front().getTerminator());
    if (!repeats(op)) {
      op->moveBefore(func.front().getTerminator());
    } else if (!crossesMicrobatches(op)) {
      setTurn(b.clone(*op, copy), {position, backward.contains(op)});
    } else if (auto slice = dyn_cast<AllSliceOp>(op)) {
      unsigned dim = slice.getDim();
      Interval run = takeChunk({0, getShape(slice.getInput())[dim]},
                               slice.getChunkAttr().getInt(), position);
      copy.map(
          slice.getResult(),
          createSlice(b, copy.lookupOrDefault(slice.getInput()), dim, run));
    } else if (isa<AxisIndexOp>(op)) {
      copy.map(op->getResult(0),
               createFill(b, {}, b.getI64IntegerAttr(position)));
    } else {
      accumulate(cast<AllReduceOp>(op), index);
    }
  }

  /// The barrier keeps fusion from putting the sum off until its last term.
  void accumulate(AllReduceOp op, size_t index) {
    using Kind = arith::AtomicRMWKind;
    Value term = copies[index].lookupOrDefault(op.getOperand(0));
    Type type = getElementTypeOrSelf(term);
    bool isSum = op.getCombiner() == Combiner::Sum;
    Kind kind = isa<FloatType>(type) ? (isSum ? Kind::addf : Kind::maximumf)
                                     : (isSum ? Kind::addi : Kind::maxs);
    if (type.isBF16() || type.isF16())
      term = convertElements(b, term, b.getF32Type());
    Value &total = totals[op];
    if (total)
      term = createMap(b, getTensorType(term), {total, term},
                       [&](LocBuilder &b, ValueRange in) {
                         return arith::getReductionOp(kind, b, b.getLoc(),
                                                      in[0], in[1]);
                       });
    total = BarrierOp::create(b, term);
    if (index + 1 == copies.size())
      op.getResult(0).replaceAllUsesWith(convertElements(b, total, type));
  }

  func::FuncOp func;
  LocBuilder b;
  /// One for each microbatch.
  SmallVector<IRMapping, 0> copies;
  DenseSet<Operation *> backward;
  DenseSet<Value> varying;
  DenseSet<Value> unreadSlices;
  DenseSet<Operation *> early;
  DenseMap<Operation *, Value> totals;
};

/// Keeps the ranks of the first microbatch, which must stand for all.
LogicalResult dropVirtualRanks(func::FuncOp func, int64_t count) {
  if (!func->hasAttr(attr::kRanks))
    return success();
  SmallVector<int64_t> all = getRanks(func);
  int64_t real = Mesh::of(func).getNumRanks() / count;
  auto ranks =
      llvm::filter_to_vector(all, [&](int64_t rank) { return rank < real; });
  if (ranks.size() * count != all.size())
    return emitError(func.getLoc(),
                     "microbatches: they differ in their shapes");
  func->setAttr(attr::kRanks, DenseI64ArrayAttr::get(func.getContext(), ranks));
  return success();
}

struct UnrollMicrobatches : impl::UnrollMicrobatchesBase<UnrollMicrobatches> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    Mesh mesh = Mesh::of(module);
    if (mesh.find(kMicrobatchAxis) != 0u)
      return;
    int64_t count = mesh.getSize(kMicrobatchAxis);
    for (auto func : module.getOps<func::FuncOp>()) {
      if (!isLocal(func))
        emitError(func.getLoc(), "partition before unrolling microbatches");
      if (!isLocal(func) || failed(dropVirtualRanks(func, count)) ||
          failed(Unroller(func, count).run()))
        return signalPassFailure();
    }

    MeshOp op = *module.getOps<MeshOp>().begin();
    op.setAxesAttr(
        ArrayAttr::get(&getContext(), op.getAxes().getValue().drop_front()));
    op.setSizes(op.getSizes().drop_front());
    if (op.getSizes().empty())
      op.erase();
  }
};

} // namespace
} // namespace mlir::fp8
