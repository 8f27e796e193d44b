//===- PlanMemory.cpp - Places intermediate tensors in one arena ----------===//
//
// Largest first, each at the lowest offset that is free for all of its life.
// A step's inputs and results are live together, so they never overlap.
//
//===----------------------------------------------------------------------===//

#include "fp8/Dialect/Program.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_PLANMEMORY
#include "fp8/Passes.h.inc"

namespace {

constexpr int64_t kAlignment = 256;

struct Allocation {
  Value value;
  int64_t bytes;
  /// The first and last step during which it is in use.
  unsigned first, last;
  int64_t offset = 0;
};

SmallVector<Allocation> findAllocations(func::FuncOp func) {
  // A collective ends at the wait that covers it; any other step at once.
  DenseMap<Operation *, unsigned> starts, ends;
  SmallVector<Operation *> collectives;
  size_t finished = 0;
  for (auto [time, op] : llvm::enumerate(func.front())) {
    starts[&op] = ends[&op] = time;
    if (isa<CollectiveOpInterface>(op))
      collectives.push_back(&op);
    if (auto wait = dyn_cast<WaitOp>(op))
      while (finished < std::min<size_t>(wait.getCount(), collectives.size()))
        ends[collectives[finished++]] = time;
  }

  SmallVector<Allocation> allocations;
  for (Operation &op : func.front()) {
    if (!isStep(&op))
      continue;
    for (Value result : op.getResults()) {
      int64_t bytes =
          llvm::alignTo(getTensorBytes(getTensorType(result)), kAlignment);
      Allocation allocation{result, bytes, starts[&op], ends[&op]};
      bool isReturned = false;
      for (OpOperand *use : getUsesOfStorage(result)) {
        isReturned |= isa<func::ReturnOp>(use->getOwner());
        allocation.last = std::max(allocation.last, ends[use->getOwner()]);
      }
      if (!isReturned && getStorage(result) == result)
        allocations.push_back(allocation);
    }
  }
  return allocations;
}

void planMemory(func::FuncOp func) {
  SmallVector<Allocation> allocations = findAllocations(func);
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

  Builder b(func);
  func->setAttr(attr::kArenaBytes, b.getI64IntegerAttr(arenaBytes));
  for (Operation &op : func.front())
    if (isStep(&op) && op.getNumResults() > 0)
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
