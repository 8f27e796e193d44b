//===- MergeCollectives.cpp - Merges small, independent all-reduces -------===//
//
// An op's depth is the longest chain of collectives that it waits for. Those of
// equal depth cannot depend on each other, and merging them makes no cycle.
//
// Merging moves ops, and moving a matmul could keep whole passes of activations
// alive. So only what weights alone give is merged across one: after a matmul,
// all else counts as deeper than every collective before it. The same keeps a
// pipeline stage's receives in their places.
//
//===----------------------------------------------------------------------===//

#include "fp8/Dialect/Stages.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_MERGECOLLECTIVES
#include "fp8/Passes.h.inc"

namespace {

/// Positions among a function's all-reduces.
using Group = SmallVector<unsigned>;

SmallVector<Group> findGroups(func::FuncOp func, ArrayRef<bool> isSmall) {
  DenseSet<Value> weights = findWeightValues(func);
  DenseMap<Operation *, unsigned> depths;
  unsigned deepest = 0, floor = 0;
  for (Operation &op : func.front()) {
    if (isa<ProductOpInterface, RecvOp>(op))
      floor = deepest;
    bool isCollective = isa<CollectiveOpInterface>(op);
    unsigned depth = isCollective && op.getNumResults() > 0 &&
                             !weights.contains(op.getResult(0))
                         ? floor
                         : 0;
    for (Value operand : getAllOperands(&op))
      depth = std::max(depth, depths.lookup(operand.getDefiningOp()));
    deepest = std::max(deepest, depths[&op] = depth + isCollective);
  }

  // What can run once, at load, must not join what runs in every call.
  DenseSet<Value> frozen = findFrozenValues(func);
  using Key = std::tuple<unsigned, Attribute, Attribute, Type, unsigned>;
  llvm::MapVector<Key, Group> groups;
  for (auto [op, small, position] : llvm::zip(
           func.getOps<AllReduceOp>(), isSmall, llvm::seq(isSmall.size())))
    // On a wire, each tensor has an exchange of its own.
    if (small && op.getWire() == Wire::None)
      groups[{depths[op], op.getAxisAttr(), op.getCombinerAttr(),
              getElementTypeOrSelf(op.getOperand(0)),
              frozen.count(op.getResult(0)) + weights.count(op.getResult(0))}]
          .push_back(position);
  return llvm::to_vector(groups.values());
}

void merge(MutableArrayRef<AllReduceOp> members) {
  AllReduceOp first =
      *llvm::min_element(members, [](Operation *a, Operation *b) {
        return a->isBeforeInBlock(b);
      });
  SmallVector<Value> inputs, results;
  hoistOperands(llvm::to_vector_of<Operation *>(members), first);
  for (AllReduceOp member : members) {
    llvm::append_range(inputs, member.getInputs());
    llvm::append_range(results, member.getResults());
  }
  IRRewriter rewriter(first);
  auto merged = AllReduceOp::create(
      rewriter, first.getLoc(), ValueRange(inputs).getTypes(),
      first.getCombiner(), inputs, first.getAxis());
  rewriter.replaceAllUsesWith(results, merged.getResults());
  for (AllReduceOp member : members)
    member.erase();
}

/// `classes` are the functions of one entry point and stage, which must all
/// merge alike.
void mergeAlike(ArrayRef<func::FuncOp> classes, int64_t maxBytes) {
  SmallVector<bool> isSmall;
  for (auto op : func::FuncOp(classes.front()).getOps<AllReduceOp>())
    isSmall.push_back(llvm::all_of(op.getInputs(), [&](Value input) {
      return getTensorBytes(getTensorType(input)) <= maxBytes;
    }));

  SmallVector<Group> groups = findGroups(classes.front(), isSmall);
  for (func::FuncOp func : classes)
    // A send and its receive are a dependency that no one function shows. Only
    // between stages is it sure not to link the ranks of an all-reduce.
    if (findGroups(func, isSmall) != groups ||
        (!getStage(func) &&
         !(func.getOps<SendOp>().empty() && func.getOps<RecvOp>().empty())))
      return;

  for (func::FuncOp func : classes) {
    auto reduces = llvm::to_vector(func.getOps<AllReduceOp>());
    for (const Group &group : groups) {
      auto members = llvm::map_to_vector(
          group, [&](unsigned position) { return reduces[position]; });
      if (members.size() > 1)
        merge(members);
    }
  }
}

struct MergeCollectives : impl::MergeCollectivesBase<MergeCollectives> {
  using MergeCollectivesBase::MergeCollectivesBase;

  void runOnOperation() override {
    llvm::MapVector<std::pair<StringRef, Attribute>, SmallVector<func::FuncOp>>
        entries;
    for (auto func : getOperation().getOps<func::FuncOp>())
      entries[{getEntryName(func), func->getAttr(attr::kStage)}].push_back(
          func);
    for (ArrayRef<func::FuncOp> classes : entries.values())
      mergeAlike(classes, maxBytes);
  }
};

} // namespace
} // namespace mlir::fp8
