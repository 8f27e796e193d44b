//===- PlanMemory.cpp - Places intermediate tensors in one arena ----------===//
//
// Largest first, each at the lowest offset that is free for all of its life.
// A step's inputs and results are live together, so they never overlap.
//
//===----------------------------------------------------------------------===//

#include "Cost/Lifetimes.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_PLANMEMORY
#include "fp8/Passes.h.inc"

namespace {

struct Allocation : Lifetime {
  int64_t offset = 0;
};

void planMemory(func::FuncOp func) {
  auto allocations = llvm::map_to_vector(
      findLifetimes(func), [](Lifetime each) { return Allocation{each}; });
  llvm::stable_sort(allocations, [](const Allocation &a, const Allocation &b) {
    return a.bytes > b.bytes;
  });

  SmallVector<const Allocation *> placed; // By offset.
  DenseMap<Value, int64_t> offsets;
  int64_t arenaBytes = 0;
  for (Allocation &next : allocations) {
    for (const Allocation *other : placed) {
      if (other->last < next.first || next.last < other->first)
        continue;
      if (next.offset + next.bytes <= other->offset)
        break;
      next.offset = std::max(next.offset, other->offset + other->bytes);
    }
    placed.insert(llvm::partition_point(placed,
                                        [&](const Allocation *other) {
                                          return other->offset < next.offset;
                                        }),
                  &next);
    offsets[next.value] = next.offset;
    arenaBytes = std::max(arenaBytes, next.offset + next.bytes);
  }

  for (auto join : func.getOps<JoinOp>()) {
    int64_t offset = offsets[join];
    for (Value piece : join.getPieces())
      offsets[stripViews(piece)] =
          std::exchange(offset, offset + getTensorBytes(getTensorType(piece)));
  }

  Builder b(func);
  func->setAttr(attr::kArenaBytes, b.getI64IntegerAttr(arenaBytes));
  for (Operation &op : func.front())
    if ((isStep(&op) || isa<JoinOp>(op)) && op.getNumResults() > 0)
      op.setAttr(attr::kOffsets,
                 b.getDenseI64ArrayAttr(
                     llvm::map_to_vector(op.getResults(), [&](Value result) {
                       return offsets.lookup_or(result, attr::kNotInArena);
                     })));
}

struct PlanMemory : impl::PlanMemoryBase<PlanMemory> {
  void runOnOperation() override {
    llvm::for_each(getOperation().getOps<func::FuncOp>(), planMemory);
  }
};

} // namespace
} // namespace mlir::fp8
