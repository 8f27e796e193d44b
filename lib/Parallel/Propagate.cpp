//===- Propagate.cpp - Gives every tensor a sharding ----------------------===//
//
// One walk in program order. An op with a sharded operand takes its layout from
// its operands, the leader and the largest first, and reshards those that
// disagree. Any other op waits until a user asks for its result, and then takes
// the layout that suits that user; so shardings flow backwards into biases,
// masks and constants. What is broadcast from smaller tensors is computed again
// for a user that wants a slice, so that no rank holds it whole.
//
//===----------------------------------------------------------------------===//

#include "Parallel/DeferredSums.h"
#include "Parallel/LayerShardings.h"
#include "Parallel/Layout.h"
#include "Parallel/StateShardings.h"
#include "Parallel/Styles.h"
#include "fp8/Passes.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_PROPAGATE
#include "fp8/Passes.h.inc"

namespace {

bool isTensor(Value value) { return isa<RankedTensorType>(value.getType()); }

/// Whether `to` only adds splits to `from`.
bool isSlicing(ShardingAttr from, ShardingAttr to) {
  return from.getPartialAxes().empty() && to.getPartialAxes().empty() &&
         from != to && llvm::all_of(llvm::seq(from.getRank()), [&](auto dim) {
           ArrayRef<Split> kept = from.getSplits(dim);
           return to.getSplits(dim).take_front(kept.size()) == kept;
         });
}

class Propagator {
public:
  Propagator(func::FuncOp func, StateShardings &states)
      : func(func), states(states), mesh(Mesh::of(func)) {}

  LogicalResult run() {
    for (Operation &op : func.front().without_terminator()) {
      op.removeAttr(attr::kSharding);
      if (!isa<ReshardOp>(op) && !getShardingRule(&op))
        return op.emitOpError("has no sharding rule");
      if (auto gradient = dyn_cast<GradientOp>(op);
          gradient && failed(gradient.verify()))
        return failure();
    }
    for (BlockArgument argument : func.getArguments())
      if (ShardingAttr stated = getStated(getArgumentPort(argument)))
        assign(argument, stated);

    for (Operation &op :
         llvm::make_early_inc_range(func.front().without_terminator())) {
      if (auto reshard = dyn_cast<ReshardOp>(op))
        visitReshard(reshard);
      else if (auto gradient = dyn_cast<GradientOp>(op))
        visitGradient(gradient);
      else if (llvm::any_of(op.getOperands(),
                            [&](Value operand) { return lookup(operand); }))
        visit(&op, 0, layers.suggestResult(&op));
    }
    visitReturn();

    eraseDeadOps(func);
    // Later functions must keep state as this one does.
    for (BlockArgument argument : func.getArguments())
      if (!lookup(argument))
        assign(argument, getReplicated(argument));
    return success();
  }

private:
  ShardingAttr lookup(Value value) const { return shardings.lookup(value); }

  static ShardingAttr getReplicated(Value value) {
    return ShardingAttr::get(value.getContext(), getShape(value).size());
  }

  ShardingAttr getStated(const Port &port) const {
    if (port.role == Role::State && states.contains(port.name))
      return states.lookup(port.name);
    return port.sharding ? port.sharding.resolve(port.type.getShape(), mesh)
                         : nullptr;
  }

  void assign(BlockArgument argument, ShardingAttr sharding) {
    shardings[argument] = sharding;
    Port port = getArgumentPort(argument);
    // Left unmarked, a whole argument still waits for its users next time.
    if (port.sharding || !sharding.getSplits().empty())
      func.setArgAttr(argument.getArgNumber(), attr::kSharding, sharding);
    if (port.role == Role::State)
      states[port.name] = sharding;
  }

  /// `value` under `wanted`, ready before `user`. A partial value is combined
  /// once for all its users, and only then resharded. But maxima go in one
  /// move, which lets their gather join an all-reduce.
  Value require(Value value, ShardingAttr wanted, Operation *user) {
    if (!lookup(value))
      value = decide(value, wanted.withoutPartial());
    else if (broadcasts.contains(value) && isSlicing(lookup(value), wanted))
      value = computeSlice(value, wanted);
    if (lookup(value) != wanted &&
        !(value.getDefiningOp<AmaxOp>() && value.hasOneUse()))
      value = reshard(value, lookup(value).withoutPartial(), user);
    return reshard(value, wanted, user);
  }

  Value decide(Value value, ShardingAttr wanted) {
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      assign(argument, wanted);
      return value;
    }
    auto result = cast<OpResult>(value);
    Operation *op = result.getOwner();
    // Each user gets zeros of its own, which then cost no communication.
    if (isSourceless(op))
      op = OpBuilder(op).clone(*op);
    visit(op, result.getResultNumber(), wanted);
    return op->getResult(result.getResultNumber());
  }

  bool isBroadcast(Operation *op) const {
    auto generic = dyn_cast<linalg::GenericOp>(op);
    return generic && generic.getNumResults() == 1 &&
           generic.getNumReductionLoops() == 0 &&
           llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
             Value value = operand.get();
             return !isTensor(value) || !isRead(operand) ||
                    broadcasts.contains(value) ||
                    getNumElements(value) < getNumElements(op->getResult(0));
           });
  }

  Value computeSlice(Value broadcast, ShardingAttr wanted) {
    if (Value known = slices.lookup({broadcast, wanted}))
      return known;
    Operation *whole = broadcast.getDefiningOp();
    Operation *slice = OpBuilder(whole).clone(*whole);
    visit(slice, 0, wanted);
    return slices[{broadcast, wanted}] = slice->getResult(0);
  }

  Value reshard(Value value, ShardingAttr wanted, Operation *user) {
    if (lookup(value) == wanted)
      return value;
    ReshardOp &op = reshards[{value, wanted}];
    if (!op) {
      OpBuilder b(user);
      op = ReshardOp::create(b, value.getLoc(), value, wanted);
      shardings[op] = wanted;
    } else if (user->isBeforeInBlock(op)) {
      op->moveBefore(user);
    }
    return op;
  }

  void visitReshard(ReshardOp op) {
    ShardingAttr wanted = op.getSharding().resolve(getShape(op), mesh);
    op.replaceAllUsesWith(require(op.getInput(), wanted, op));
    op.erase();
  }

  /// It takes partial sums as they are, and does its own resharding.
  void visitGradient(GradientOp op) {
    for (Value value : std::array<Value, 2>{op.findWeight(), op.getInput()})
      if (!lookup(value))
        op->replaceUsesOfWith(value, decide(value, getReplicated(value)));
    shardings[op] = lookup(op.findWeight());
    op->setAttr(attr::kSharding,
                ArrayAttr::get(op.getContext(), shardings[op]));
  }

  void adoptOperands(Operation *op, const ShardingRule &rule, Layout &layout) {
    auto known = llvm::filter_to_vector(
        llvm::seq(op->getNumOperands()),
        [&](unsigned index) { return lookup(op->getOperand(index)); });
    auto getPriority = [&](unsigned index) {
      Value operand = op->getOperand(index);
      return std::tuple(index == rule.leader,
                        getTensorType(operand).getNumElements(),
                        lookup(operand).getSplits().size());
    };
    llvm::stable_sort(known, [&](unsigned a, unsigned b) {
      return getPriority(a) > getPriority(b);
    });
    for (unsigned index : known) {
      layout.adopt(rule.operands[index], lookup(op->getOperand(index)));
      if (index == rule.leader)
        layout.settle(rule.operands[index]);
    }
  }

  void visit(Operation *op, unsigned resultIndex = 0,
             ShardingAttr wanted = {}) {
    MLIRContext *context = op->getContext();
    ShardingRule rule = *getShardingRule(op);
    Layout layout(rule, mesh);
    if (wanted)
      layout.adopt(rule.results[resultIndex], wanted);
    adoptOperands(op, rule, layout);
    ArrayRef<StringAttr> deferred =
        findDeferredSum(op, rule, layout, shardings);
    auto defer = [&](ShardingAttr sharding) {
      return deferred.empty()
                 ? sharding
                 : ShardingAttr::get(context, sharding.getRank(),
                                     sharding.getSplits(), deferred);
    };

    for (OpOperand &operand : op->getOpOperands()) {
      if (!isTensor(operand.get()))
        continue;
      ShardingAttr sharding =
          layout.getOperandSharding(context, operand.getOperandNumber());
      noteGather(op, operand.get(), sharding);
      operand.set(require(operand.get(),
                          isRead(operand) ? defer(sharding) : sharding, op));
    }
    // A body may read a captured tensor anywhere.
    visitUsedValuesDefinedAbove(op->getRegions(), [&](OpOperand *use) {
      if (!isTensor(use->get()))
        return;
      noteGather(op, use->get(), getReplicated(use->get()));
      use->set(require(use->get(), getReplicated(use->get()), op));
    });

    SmallVector<Attribute> recorded;
    for (OpResult result : op->getResults())
      recorded.push_back(shardings[result] = defer(layout.getResultSharding(
                             context, result.getResultNumber())));
    op->setAttr(attr::kSharding, ArrayAttr::get(context, recorded));
    if (isLayer(op))
      layers.record(op);
    if (isBroadcast(op))
      broadcasts.insert(op->getResult(0));
  }

  /// Gathers into a matmul are the plan's intent; others are worth knowing of.
  void noteGather(Operation *op, Value operand, ShardingAttr needed) const {
    if (!lookup(operand) || isa<ProductOpInterface>(op))
      return;
    for (const Split &split : lookup(operand).getSplits())
      if (!llvm::is_contained(needed.getSplits(), split))
        reportNote(op, op->getName().getStringRef() +
                           " cannot keep dimension " + Twine(split.dim) +
                           " split over " + split.axis.getValue() +
                           ", so its operand is resharded");
  }

  /// A result that states no sharding keeps whatever splits it has.
  void visitReturn() {
    Operation *op = func.front().getTerminator();
    for (OpOperand &result : op->getOpOperands()) {
      unsigned index = result.getOperandNumber();
      Port port = getResultPort(func, index);
      if (!lookup(result.get()))
        result.set(decide(result.get(), getReplicated(result.get())));
      ShardingAttr sharding = getStated(port);
      if (!sharding)
        sharding = fitToResult(lookup(result.get()));
      if (BlockArgument oldState = findOldState(func, port)) {
        assign(oldState, sharding);
        noteGather(op, result.get(), sharding);
      }
      result.set(require(result.get(), sharding, op));
      func.setResultAttr(index, attr::kSharding, sharding);
    }
  }

  func::FuncOp func;
  StateShardings &states;
  Mesh mesh;
  LayerShardings layers;
  DenseMap<Value, ShardingAttr> shardings;
  DenseMap<std::pair<Value, Attribute>, ReshardOp> reshards;
  DenseSet<Value> broadcasts;
  DenseMap<std::pair<Value, Attribute>, Value> slices;
};

struct Propagate : impl::PropagateBase<Propagate> {
  void runOnOperation() override {
    FailureOr<StateShardings> states = collectStateShardings(getOperation());
    if (failed(states))
      return signalPassFailure();
    for (auto func : getOperation().getOps<func::FuncOp>())
      if (!isLocal(func) && failed(Propagator(func, *states).run()))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::fp8
