//===- ChooseRows.cpp - The rows in which roots can share a kernel --------===//

#include "Fusion/Fusion.h"

namespace mlir::fp8 {
namespace {

/// A kernel that folds gives each row to one task. Longer rows than those it
/// folds are better shared out by a kernel of their own, unless they are short.
constexpr int64_t kShortRow = 16384;
/// A root that loops this often for each result needs all of a kernel's lanes.
constexpr int64_t kLongLoop = 32;

enum class Fit { None, Scattered, Linear };

/// Whether `ops` can share a kernel of `rows`, and how well its lanes would
/// run.
Fit checkFit(ArrayRef<linalg::GenericOp> ops, int64_t rows,
             const DenseSet<Operation *> &inlined) {
  SmallVector<Root> roots;
  int64_t foldedLanes = 0;
  for (linalg::GenericOp op : ops) {
    int64_t results = getNumElements(op.getResult(0));
    bool isUniform = results == 1 && op.getNumReductionLoops() == 0;
    if (foldsAcrossLanes(op) ? results != rows
                             : !isUniform && results % rows != 0)
      return Fit::None;
    if (roots.emplace_back(op, rows).isFold)
      foldedLanes = std::max(foldedLanes, roots.back().getLanes());
  }

  Fit fit = Fit::Linear;
  for (const Root &root : roots) {
    if (foldedLanes &&
        (root.getLanes() > std::max(foldedLanes, kShortRow) ||
         Root::isTranspose(root.op) ||
         (!root.isFold && getReducedCount(root.op) >= kLongLoop)))
      return Fit::None;
    if (!IndexSpace::isLinearInLanes(root.getOffset(0)))
      fit = Fit::Scattered;
    for (auto [tensor, offset] : getReads(root, inlined)) {
      // A fold's lanes are the same in any company.
      if (offset && !root.isFold && !IndexSpace::isLinearInLanes(offset))
        fit = Fit::Scattered;
      const Root *source = llvm::find_if(roots, [&](const Root &candidate) {
        return tensor && tensor.getDefiningOp() == candidate.op;
      });
      if (source != roots.end() &&
          (offset !=
               source->getOffset(cast<OpResult>(tensor).getResultNumber()) ||
           (!source->isPerRow() && source->getLanes() != root.getLanes())))
        return Fit::None;
    }
  }
  return fit;
}

} // namespace

std::optional<int64_t> chooseRows(ArrayRef<linalg::GenericOp> ops,
                                  const DenseSet<Operation *> &inlined) {
  // A fold fixes the rows. So does the smallest root among others that are
  // larger; otherwise the fewer rows, the longer each loop over lanes.
  auto getSize = [](linalg::GenericOp op) {
    return getNumElements(op.getResult(0));
  };
  linalg::GenericOp largest = *llvm::max_element(
      ops, [&](auto a, auto b) { return getSize(a) < getSize(b); });
  SmallVector<int64_t> candidates{1};
  for (int64_t extent : Root::getIterationShape(largest))
    if (extent > 1 && candidates.back() * extent < getSize(largest))
      candidates.push_back(candidates.back() * extent);
  // Where lanes would straddle the halves of a rotary embedding, rows of half
  // the length do not.
  size_t numWhole = candidates.size();
  for (int64_t lanes = getSize(largest) / candidates.back();
       lanes % 2 == 0 && lanes > kFewestLanes; lanes /= 2)
    candidates.push_back(candidates.back() * 2);
  int64_t smallest = getSize(largest);
  for (linalg::GenericOp op : ops)
    if (getSize(op) > 1 && getSize(op) < smallest)
      candidates = {smallest = getSize(op)};
  if (const auto *fold = llvm::find_if(ops, foldsAcrossLanes);
      fold != ops.end())
    candidates = {getSize(*fold)};

  for (int64_t rows : candidates)
    if (checkFit(ops, rows, inlined) == Fit::Linear)
      return rows;
  if (ops.size() > 1)
    return std::nullopt;
  return ArrayRef(candidates).take_front(numWhole).back();
}

} // namespace mlir::fp8
