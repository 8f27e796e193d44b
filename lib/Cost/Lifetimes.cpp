//===- Lifetimes.cpp - When a function holds which memory -----------------===//

#include "Cost/Lifetimes.h"

#include <numeric>

namespace mlir::fp8 {

SmallVector<Lifetime> findLifetimes(func::FuncOp func) {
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

  SmallVector<Lifetime> lifetimes;
  for (Operation &op : func.front()) {
    if (!isStep(&op) && !isa<JoinOp>(op))
      continue;
    for (Value result : op.getResults()) {
      int64_t bytes =
          llvm::alignTo(getTensorBytes(getTensorType(result)), kAlignment);
      Lifetime lifetime{result, bytes, starts[&op], ends[&op]};
      bool isOwn = getStorage(result) == result;
      for (OpOperand *use : getUsesOfStorage(result)) {
        isOwn &= !isa<func::ReturnOp, JoinOp>(use->getOwner());
        lifetime.last = std::max(lifetime.last, ends[use->getOwner()]);
      }
      if (isa<JoinOp>(op))
        for (Value piece : op.getOperands()) {
          Operation *step = stripViews(piece).getDefiningOp();
          lifetime.first = std::min(lifetime.first, starts[step]);
          lifetime.last = std::max(lifetime.last, ends[step]);
        }
      if (isOwn)
        lifetimes.push_back(lifetime);
    }
  }
  return lifetimes;
}

std::vector<int64_t> findLiveBytes(func::FuncOp func) {
  std::vector<int64_t> bytes(func.front().getOperations().size() + 1);
  for (const Lifetime &lifetime : findLifetimes(func)) {
    bytes[lifetime.first] += lifetime.bytes;
    bytes[lifetime.last + 1] -= lifetime.bytes;
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  bytes.pop_back();
  return bytes;
}

int64_t getResidentBytes(func::FuncOp func) {
  int64_t bytes = 0;
  for (auto [index, port] : llvm::enumerate(getPorts(func)))
    if (index < func.getNumArguments() || port.role == Role::Output)
      bytes += getTensorBytes(port.type);
  for (auto constant : func.getOps<arith::ConstantOp>())
    bytes += getTensorBytes(getTensorType(constant));
  return bytes;
}

int64_t getPeakBytes(func::FuncOp func) {
  int64_t bytes = getResidentBytes(func) +
                  func->getAttrOfType<IntegerAttr>(attr::kArenaBytes).getInt();
  int64_t rank = getRanks(func).front();
  for (auto other : func->getParentOfType<ModuleOp>().getOps<func::FuncOp>())
    if (other->hasAttr(attr::kPrepare) &&
        llvm::is_contained(getRanks(other), rank))
      for (unsigned index : llvm::seq(other.getNumResults()))
        if (Port port = getResultPort(other, index);
            !findArgument(func, port.name))
          bytes += getTensorBytes(port.type);
  return bytes;
}

} // namespace mlir::fp8
