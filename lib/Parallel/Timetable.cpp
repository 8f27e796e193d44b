//===- Timetable.cpp - When each op runs for each microbatch --------------===//
//
// A microbatch moves one stage in each slot, forwards and then back, and the
// next starts two slots later. Digits go forwards, and letters backwards:
//
//   slot      0 1 2 3 4 5 6 7 8 9
//   stage 0   0 . 1 . 2 a . b . c
//   stage 1   . 0 . 1 a 2 b . c
//   stage 2   . . 0 a 1 b 2 c
//
// So stage s of S holds the activations of at most S - s microbatches. Slots
// are only an order: a stage waits for nothing but its handoffs. Those open a
// slot, so that neighbours trade an activation for a gradient while both are
// idle.
//
//===----------------------------------------------------------------------===//

#include "Parallel/Timetable.h"

namespace mlir::fp8 {
namespace {

/// One for a slot's handoffs, and one for its work.
constexpr int64_t kTicksPerSlot = 2;
constexpr int64_t kTicksPerMicrobatch = 2 * kTicksPerSlot;

/// The first microbatch's ticks. No op has an earlier one than its operands.
DenseMap<Operation *, int64_t> findTicks(func::FuncOp func) {
  DenseMap<Operation *, int64_t> ticks;
  int64_t stages = getStageCount(func->getParentOfType<ModuleOp>());
  if (stages == 1)
    return ticks;

  Homes homes(func);
  DenseSet<Operation *> backward =
      findDependents(func, llvm::IsaPred<BarrierOp>);
  for (Operation &op : func.front().without_terminator())
    if (std::optional<int64_t> home = homes.of(&op)) {
      int64_t slot = backward.contains(&op) ? 2 * stages - 1 - *home : *home;
      int64_t tick = slot * kTicksPerSlot + !isa<HandoffOp>(op);
      for (Value operand : getAllOperands(&op))
        tick = std::max(tick, ticks.lookup(operand.getDefiningOp()));
      ticks[&op] = tick;
    }

  // What has no home runs when it is first needed.
  for (Operation &op : llvm::reverse(func.front().without_terminator())) {
    int64_t tick = ticks.lookup(&op);
    for (Value operand : getAllOperands(&op))
      if (Operation *source = operand.getDefiningOp();
          source && !homes.of(source)) {
        int64_t &needed = ticks.try_emplace(source, tick).first->second;
        needed = std::min(needed, tick);
      }
  }
  return ticks;
}

} // namespace

std::vector<Run> orderRuns(func::FuncOp func, ArrayRef<Operation *> ops,
                           size_t count) {
  std::vector<Run> runs;
  for (size_t microbatch : llvm::seq(count))
    for (Operation *op : ops)
      runs.push_back({op, microbatch});
  DenseMap<Operation *, int64_t> ticks = findTicks(func);
  auto getTime = [&](const Run &run) {
    return ticks.lookup(run.op) + run.microbatch * kTicksPerMicrobatch;
  };
  llvm::stable_sort(runs, [&](const Run &a, const Run &b) {
    return getTime(a) < getTime(b);
  });
  return runs;
}

} // namespace mlir::fp8
