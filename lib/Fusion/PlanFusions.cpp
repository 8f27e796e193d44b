//===- PlanFusions.cpp - Decides which roots share a kernel ---------------===//
//
// Roots are taken in program order, and each joins an earlier fusion if it can.
// A fusion is open until something outside it reads one of its roots, so moving
// it down to its newest root never crosses a user. A closed one stays where it
// is, and a root that runs over the same memory may move up to it.
//
//===----------------------------------------------------------------------===//

#include "Fusion/Fusion.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::fp8 {
namespace {

/// A bound on code size, and on the time that planning takes.
constexpr size_t kMostRoots = 24;
/// These lie between the gradients of a SwiGLU. Further back, a root's result
/// would take memory for too long.
constexpr int64_t kMostProductsPassed = 3;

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

/// A root after an update in place must not look for the old values, nor
/// compute the new ones again. So only a fold that runs beside it, lane for
/// lane, may read them.
bool canFollowUpdate(linalg::GenericOp op, const SetVector<Value> &reads,
                     const Fusion &fusion) {
  linalg::GenericOp update = fusion.roots.front();
  auto isRead = [&](Value tensor) { return reads.contains(tensor); };
  if (readsOldState(reads, fusion))
    return false;
  if (fusion.roots.size() == 1)
    return foldsAcrossLanes(op) && countPoints(op) == countPoints(update) &&
           llvm::any_of(update.getResults(), isRead);
  return countPoints(op) == fusion.rows &&
         llvm::none_of(update.getResults(), isRead);
}

class Planner {
public:
  Planner(func::FuncOp func, bool fuse)
      : fuse(fuse), plan{chooseInlined(func, fuse)} {
    for (Operation &op : func.front()) {
      auto generic = dyn_cast<linalg::GenericOp>(op);
      products += isa<ScaledMatmulOp, BatchMatmulOp>(op);
      if (!generic && !isa<ViewOp>(op))
        closeSources(getAllOperands(&op), fusions.size());
      if (generic && !plan.inlined.contains(generic))
        add(generic);
    }
    llvm::stable_sort(fusions, [](const Fusion &a, const Fusion &b) {
      return a.place != b.place && a.place->isBeforeInBlock(b.place);
    });
  }

  FusionPlan take() { return std::move(plan); }

private:
  void add(linalg::GenericOp op) {
    Fusion alone{{op}, op, *chooseRows(op, plan.inlined)};
    Root root(op, alone.rows);
    SmallVector<Read> reads = getReads(root, plan.inlined);
    for (const Read &read : reads)
      if (read.tensor)
        alone.reads.insert(read.tensor);
    alone.isInPlace = updatesInPlace(root, reads);

    bool isFree = fuse && !alone.isInPlace;
    std::optional<size_t> first = isFree ? findFirstStage(alone) : std::nullopt;
    size_t index = isFree ? join(op, alone.reads, first) : fusions.size();
    closeSources(alone.reads.getArrayRef(), index);
    fusionOf[op] = index;
    for (Value tensor : alone.reads)
      latestUser[tensor] = index;
    for (Value tensor : op.getResults())
      latestUser[tensor] = index;
    if (index == fusions.size())
      start(std::move(alone), first);
    if (open.contains(index)) {
      fusions[index].place = op;
      productsBefore[index] = products;
    }
  }

  /// The fusion whose partial results `alone` folds into one.
  std::optional<size_t> findFirstStage(const Fusion &alone) const {
    if (alone.rows == 1 && foldsAcrossLanes(alone.roots.front()))
      for (Value tensor : alone.reads)
        if (auto source = fusionOf.find(tensor.getDefiningOp());
            source != fusionOf.end() && fusions[source->second].rows > 1 &&
            getNumElements(tensor) == fusions[source->second].rows)
          return source->second;
    return std::nullopt;
  }

  /// A second stage follows its first at once, so that they can share a launch.
  void start(Fusion alone, std::optional<size_t> first) {
    size_t index = fusions.size();
    if (first && secondStages.try_emplace(*first, index).second &&
        products > productsBefore[*first] && canMoveUp(alone.reads, *first)) {
      alone.place = fusions[*first].place;
      productsBefore[index] = productsBefore.lookup(*first);
    } else {
      open.insert(index);
    }
    fusions.push_back(std::move(alone));
  }

  /// The fusion that has taken `op`, or the index of a new one.
  size_t join(linalg::GenericOp op, const SetVector<Value> &reads,
              std::optional<size_t> firstStage) {
    for (size_t index : llvm::reverse(open))
      if (gainsFromJoining(op, reads, fusions[index]) &&
          tryJoining(op, reads, fusions[index]))
        return index;
    SmallVector<size_t> closed;
    for (Value tensor : reads)
      if (getNumElements(tensor) == countPoints(op) &&
          latestUser.contains(tensor))
        closed.push_back(latestUser.at(tensor));
    if (firstStage && secondStages.contains(*firstStage))
      closed.push_back(secondStages.at(*firstStage));
    for (size_t index : closed)
      if (!open.contains(index) && canMoveUp(reads, index) &&
          tryJoining(op, reads, fusions[index]))
        return index;
    return fusions.size();
  }

  /// Fusions in one place run in the order that they were started.
  bool canMoveUp(const SetVector<Value> &reads, size_t index) const {
    Operation *place = fusions[index].place;
    auto isReady = [&](Value tensor) {
      Operation *source = tensor.getDefiningOp();
      if (auto root = fusionOf.find(source); root != fusionOf.end()) {
        source = fusions[root->second].place;
        if (source == place)
          return root->second <= index;
      }
      return !source || source->isBeforeInBlock(place);
    };
    return products - productsBefore.lookup(index) <= kMostProductsPassed &&
           llvm::all_of(reads, isReady);
  }

  bool tryJoining(linalg::GenericOp op, const SetVector<Value> &reads,
                  Fusion &fusion) const {
    if (fusion.roots.size() == kMostRoots ||
        (fusion.isInPlace && !canFollowUpdate(op, reads, fusion)))
      return false;
    fusion.roots.push_back(op);
    auto isHeavy = [&](Operation *root) { return plan.heavy.contains(root); };
    std::optional<int64_t> rows;
    if (llvm::none_of(fusion.roots, Root::isTranspose) ||
        llvm::none_of(fusion.roots, isHeavy))
      rows = chooseRows(fusion.roots, plan.inlined);
    if (!rows) {
      fusion.roots.pop_back();
      return false;
    }
    fusion.rows = *rows;
    fusion.reads.insert_range(reads);
    return true;
  }

  void closeSources(ArrayRef<Value> tensors, size_t reader) {
    for (Value tensor : tensors) {
      auto source = fusionOf.find(stripViews(tensor).getDefiningOp());
      if (source != fusionOf.end() && source->second != reader)
        open.remove(source->second);
    }
  }

  bool fuse;
  FusionPlan plan;
  SmallVector<Fusion> &fusions = plan.fusions;
  SetVector<size_t> open;
  DenseMap<Operation *, size_t> fusionOf;
  /// The last fusion to have written or read each tensor.
  DenseMap<Value, size_t> latestUser;
  DenseMap<size_t, size_t> secondStages;
  /// How many products have come so far, and before each fusion's place.
  int64_t products = 0;
  DenseMap<size_t, int64_t> productsBefore;
};

} // namespace

bool readsOldState(const SetVector<Value> &reads, const Fusion &update) {
  return llvm::any_of(linalg::GenericOp(update.roots.front()).getOutputs(),
                      [&](Value state) { return reads.contains(state); });
}

FusionPlan planFusions(func::FuncOp func, bool fuse) {
  return Planner(func, fuse).take();
}

} // namespace mlir::fp8
