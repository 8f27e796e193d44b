//===- PlanFusions.cpp - Decides what is inlined, and what shares a kernel ===//
//
// Roots are taken in program order, and each joins an earlier fusion if it can.
// A fusion is open until something outside it reads one of its roots, so moving
// it down to its newest root never crosses a user.
//
//===----------------------------------------------------------------------===//

#include "Fusion/Fusion.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::fp8 {
namespace {

/// Bounds on code size, and on the time that planning takes.
constexpr int64_t kMostInlinedOps = 256;
constexpr size_t kMostRoots = 24;
/// A kernel that folds gives each row to one task. Longer rows than those it
/// folds are better shared out by a kernel of their own, unless they are short.
constexpr int64_t kShortRow = 16384;

/// What computing one element of an op takes, with all that is inlined in it.
struct Cost {
  int64_t ops = 0, reads = 0;
  /// Those of `reads` that many elements share, such as a row's maximum.
  int64_t broadcastReads = 0;

  bool isCheap() const {
    return reads == 0 ? ops <= 32 : reads - broadcastReads <= 1 && ops <= 3;
  }
};

/// Whether one generic reads `result`, and each element of it at most once.
bool isReadOnce(Value result, ArrayRef<OpOperand *> uses) {
  auto user = cast<linalg::GenericOp>(uses.front()->getOwner());
  return computeProduct(user.getStaticLoopRanges()) <=
             getNumElements(result) *
                 (user.isDpsInit(uses.front()) ? getReducedCount(user) : 1) &&
         llvm::all_of(uses, [&](OpOperand *use) {
           return use->getOwner() == user &&
                  use->get() == uses.front()->get() &&
                  user.getMatchingIndexingMap(use) ==
                      user.getMatchingIndexingMap(uses.front());
         });
}

/// Whether `use` is a thin product's weight, whose kernel reads each element
/// once for all tokens.
bool isSharedByTokens(OpOperand *use) {
  auto user = cast<linalg::GenericOp>(use->getOwner());
  return isThinProduct(user) &&
         computeProduct(user.getStaticLoopRanges()) ==
             getNumElements(use->get()) * getShape(user.getResult(0))[0] &&
         use->getOperandNumber() == 1;
}

DenseSet<Operation *> chooseInlined(func::FuncOp func, bool fuse) {
  DenseMap<Operation *, Cost> costs;
  for (auto op : func.getOps<linalg::GenericOp>()) {
    if (op.getNumResults() != 1 || op.getNumReductionLoops() > 0)
      continue;
    SmallVector<OpOperand *> uses = getUsesThroughViews(op.getResult(0));
    if (uses.empty() || !llvm::all_of(uses, [](OpOperand *use) {
          return isa<linalg::GenericOp>(use->getOwner());
        }))
      continue;

    Cost cost;
    for (Operation &inner : op.getBody()->without_terminator()) {
      if (isa<arith::ConstantOp>(inner))
        continue;
      bool isSlow = isa<math::MathDialect>(inner.getDialect()) ||
                    isa<arith::DivFOp, NarrowOp>(inner);
      cost.ops += isSlow ? 10 : 1;
      cost.reads += isa<tensor::ExtractOp>(inner);
    }
    for (OpOperand &operand : op->getOpOperands()) {
      if (op.isScalar(&operand) || !op.payloadUsesValueFromOperand(&operand))
        continue;
      // Each level counts, so that the depth of inlining is bounded too.
      Cost source = costs.lookup_or(stripViews(operand.get()).getDefiningOp(),
                                    Cost{-1, 1});
      cost.ops += source.ops + 1;
      cost.reads += source.reads;
      cost.broadcastReads +=
          getNumElements(operand.get()) < getNumElements(op.getResult(0))
              ? source.reads
              : source.broadcastReads;
    }
    bool isFill = cost.ops == 0 && cost.reads == 0;
    bool savesMemory = isReadOnce(op.getResult(0), uses) ||
                       llvm::all_of(uses, isSharedByTokens);
    if (isFill || (fuse && (cost.isCheap() ||
                            (cost.ops <= kMostInlinedOps && savesMemory))))
      costs[op] = cost;
  }
  return {llvm::from_range, costs.keys()};
}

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
    if (foldedLanes && (root.getLanes() > std::max(foldedLanes, kShortRow) ||
                        Root::isTranspose(root.op)))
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

/// The number of rows that suits `ops` best, if any does.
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

int64_t countPoints(linalg::GenericOp op) {
  return computeProduct(op.getStaticLoopRanges());
}

/// Whether joining saves a trip through memory: `op` reads a root of `fusion`,
/// or runs over a tensor that one of them runs over.
bool gainsFromJoining(linalg::GenericOp op, const SetVector<Value> &reads,
                      const Fusion &fusion) {
  return llvm::any_of(reads, [&](Value tensor) {
    return llvm::is_contained(fusion.roots, tensor.getDefiningOp()) ||
           (fusion.reads.contains(tensor) &&
            getNumElements(tensor) == countPoints(op));
  });
}

/// Whether `root`'s initial values are all state, of which it reads just the
/// elements that it replaces.
bool updatesInPlace(const Root &root, ArrayRef<Read> reads) {
  linalg::GenericOp op = root.op;
  return op.getNumReductionLoops() == 0 &&
         llvm::all_of(op.getDpsInitsMutable(), [&](OpOperand &init) {
           auto state = dyn_cast<BlockArgument>(init.get());
           AffineExpr offset =
               root.getOffset(op.getTiedOpResult(&init).getResultNumber());
           return state && getArgumentPort(state).role == Role::State &&
                  llvm::count(op.getOutputs(), state) == 1 &&
                  llvm::all_of(reads, [&](const Read &read) {
                    return read.tensor != state || read.offset == offset;
                  });
         });
}

} // namespace

FusionPlan planFusions(func::FuncOp func, bool fuse) {
  FusionPlan plan{chooseInlined(func, fuse)};
  SmallVector<Fusion> &fusions = plan.fusions;
  SetVector<size_t> open;
  DenseMap<Operation *, size_t> fusionOf;
  auto closeSources = [&](ArrayRef<Value> tensors, size_t reader) {
    for (Value tensor : tensors) {
      auto source = fusionOf.find(stripViews(tensor).getDefiningOp());
      if (source != fusionOf.end() && source->second != reader)
        open.remove(source->second);
    }
  };

  for (Operation &next : func.front()) {
    auto op = dyn_cast<linalg::GenericOp>(next);
    if (!op && !isa<ViewOp>(next))
      closeSources(getAllOperands(&next), fusions.size());
    if (!op || plan.inlined.contains(op))
      continue;

    Fusion alone{{op}, *chooseRows(op, plan.inlined)};
    Root root(op, alone.rows);
    SmallVector<Read> reads = getReads(root, plan.inlined);
    for (const Read &read : reads)
      if (read.tensor)
        alone.reads.insert(read.tensor);
    alone.isInPlace = updatesInPlace(root, reads);

    auto tryJoining = [&](size_t index) {
      Fusion &fusion = fusions[index];
      if (!fuse || alone.isInPlace || fusion.roots.size() == kMostRoots ||
          !gainsFromJoining(op, alone.reads, fusion))
        return false;
      fusion.roots.push_back(op);
      std::optional<int64_t> rows = chooseRows(fusion.roots, plan.inlined);
      if (!rows) {
        fusion.roots.pop_back();
        return false;
      }
      fusion.rows = *rows;
      fusion.reads.insert_range(alone.reads);
      return true;
    };
    auto joined = llvm::find_if(llvm::reverse(open), tryJoining);
    size_t index = joined != open.rend() ? *joined : fusions.size();
    closeSources(alone.reads.getArrayRef(), index);
    fusionOf[op] = index;
    if (index == fusions.size()) {
      if (!alone.isInPlace)
        open.insert(index);
      fusions.push_back(std::move(alone));
    }
  }

  llvm::sort(fusions, [](const Fusion &a, const Fusion &b) {
    return a.roots.back()->isBeforeInBlock(b.roots.back());
  });
  return plan;
}

} // namespace mlir::fp8
