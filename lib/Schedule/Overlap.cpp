//===- Overlap.cpp - Hides collectives behind compute ---------------------===//
//
// The function is played through on the cost model's clocks. The next
// collective is brought forward when its link would fall idle, and later work
// when the next step would have to wait. What runs early holds its results for
// longer, and those must fit the budget.
//
// Collectives keep their order, so classes of ranks still agree on it.
//
//===----------------------------------------------------------------------===//

#include "Cost/Lifetimes.h"
#include "Cost/Stopwatch.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_OVERLAP
#include "fp8/Passes.h.inc"

namespace {

/// Bounds on the time that scheduling takes.
constexpr size_t kLookahead = 128, kMostFeeders = 32;
/// By default, the budget is this share of what a rank needs anyway.
constexpr double kDefaultShare = 0.05;

class Scheduler {
public:
  Scheduler(func::FuncOp func, Stopwatch &stopwatch, double budget)
      : block(func.front()), stopwatch(stopwatch), budget(budget) {
    for (Operation &op : block.without_terminator()) {
      positions[&op] = ops.size();
      ops.push_back(&op);
      if (isa<CollectiveOpInterface>(op))
        collectives.push_back(&op);
    }
  }

  void run() {
    for (auto [position, op] : llvm::enumerate(ops)) {
      while (!isDone(op))
        if (!startCollective(op) && !fillWait(position))
          emit(op);
      held -= early.lookup(op);
    }
    for (Operation *op : order)
      op->moveBefore(block.getTerminator());
  }

private:
  bool isDone(Operation *op) const { return !op || ends.contains(op); }

  /// When the operands of `op` are there, of those that have been started.
  double getReadyTime(Operation *op) const {
    double time = 0;
    for (Value operand : op->getOperands())
      time = std::max(time, ends.lookup(operand.getDefiningOp()));
    return time;
  }

  /// State must not be replaced before the steps that read it.
  static bool canRunEarly(Operation *op) {
    auto launch = dyn_cast<LaunchOp>(op);
    return !(launch && !launch.getOverwritten().empty()) &&
           llvm::none_of(op->getResults(), [](Value result) {
             return llvm::any_of(getUsesThroughViews(result),
                                 [](OpOperand *use) {
                                   return isa<func::ReturnOp>(use->getOwner());
                                 });
           });
  }

  /// Runs `op` now, after the kernels that it still needs, unless one of them
  /// would have to wait or they take too much memory.
  bool runEarly(Operation *op) {
    SetVector<Operation *> needed;
    needed.insert(op);
    double bytes = 0;
    for (size_t next = 0; next < needed.size(); ++next) {
      Operation *each = needed[next];
      if (next > kMostFeeders || !canRunEarly(each) ||
          (each != op &&
           (isa<CollectiveOpInterface>(each) || countFlops(each) > 0)) ||
          (!isa<CollectiveOpInterface>(each) && getReadyTime(each) > now))
        return false;
      bytes += getOwnBytes(each);
      for (Value operand : each->getOperands())
        if (!isDone(operand.getDefiningOp()))
          needed.insert(operand.getDefiningOp());
    }
    if (held + bytes > budget)
      return false;

    held += bytes;
    SmallVector<Operation *> ordered = needed.takeVector();
    llvm::sort(ordered, [&](Operation *a, Operation *b) {
      return positions[a] < positions[b];
    });
    for (Operation *each : ordered) {
      early[each] = getOwnBytes(each);
      emit(each);
    }
    return true;
  }

  static double getOwnBytes(Operation *op) {
    return isStep(op) ? countBytes(op->getResults()) : 0;
  }

  bool startCollective(Operation *head) {
    if (started == collectives.size() || collectives[started] == head ||
        !isStep(head))
      return false;
    double headEnds = std::max(now, getReadyTime(head)) + stopwatch.time(head);
    return linkFree <= headEnds && runEarly(collectives[started]);
  }

  bool fillWait(size_t head) {
    if (!isStep(ops[head]) || isa<CollectiveOpInterface>(ops[head]) ||
        getReadyTime(ops[head]) <= now)
      return false;
    return llvm::any_of(
        ArrayRef(ops).drop_front(head + 1).take_front(kLookahead),
        [&](Operation *op) {
          return countFlops(op) > 0 && !isDone(op) && runEarly(op);
        });
  }

  void emit(Operation *op) {
    double ready = getReadyTime(op), time = stopwatch.time(op);
    if (isa<CollectiveOpInterface>(op)) {
      ends[op] = linkFree = std::max(now, linkFree) + time;
      ++started;
    } else if (isStep(op)) {
      ends[op] = now = std::max(now, ready) + time;
    } else {
      ends[op] = ready;
    }
    order.push_back(op);
  }

  Block &block;
  Stopwatch &stopwatch;
  double budget, held = 0, now = 0, linkFree = 0;
  SmallVector<Operation *> ops, collectives, order;
  size_t started = 0;
  DenseMap<Operation *, size_t> positions;
  /// When each result is there; and the bytes of those that are made early.
  DenseMap<Operation *, double> ends, early;
};

struct Overlap : impl::OverlapBase<Overlap> {
  using OverlapBase::OverlapBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (!module->hasAttr(attr::kTarget) || memory == 0)
      return;
    FailureOr<Target> target = Target::of(module);
    if (failed(target))
      return signalPassFailure();
    Stopwatch stopwatch(module, Machine::of(*target));
    for (auto func : module.getOps<func::FuncOp>()) {
      if (!stopwatch.machine.overlaps || func->hasAttr(attr::kPrepare) ||
          func->hasAttr(attr::kArenaBytes) ||
          func.getOps<CollectiveOpInterface>().empty() ||
          !func.getOps<WaitOp>().empty())
        continue;
      int64_t needed =
          getResidentBytes(func) + *llvm::max_element(findLiveBytes(func));
      Scheduler(func, stopwatch,
                memory > 0 ? static_cast<double>(memory)
                           : kDefaultShare * static_cast<double>(needed))
          .run();
    }
  }
};

} // namespace
} // namespace mlir::fp8
