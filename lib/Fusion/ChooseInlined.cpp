//===- ChooseInlined.cpp - Which generics are computed where read ---------===//

#include "Fusion/Fusion.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::fp8 {
namespace {

/// A bound on code size, and on the time that planning takes.
constexpr int64_t kMostInlinedOps = 256;
/// Storing an element and loading it again take about as long as this many ops.
constexpr int64_t kOpsForATrip = 40;
/// A kernel that transposes repeats its code for each row of a tile.
constexpr int64_t kMostOpsInTile = 24;
/// With this many, an element comes from a cache.
constexpr int64_t kManyReaders = 4;

/// What computing one element of an op takes, with all that is inlined in it.
struct Cost {
  int64_t ops = 0, levels = 0, reads = 0;
  /// Of the reads that few other elements share, unlike a row's maximum.
  int64_t ownReads = 0, ownBytes = 0;

  bool isCheap() const {
    return reads == 0 ? ops <= 32 : ownReads <= 1 && ops <= 4;
  }
};

using Costs = DenseMap<Operation *, Cost>;

Cost weigh(linalg::GenericOp op, const Costs &inlined) {
  Cost cost;
  auto read = [](Value tensor) {
    return Cost{.reads = 1,
                .ownReads = 1,
                .ownBytes = getElementBytes(getElementTypeOrSelf(tensor))};
  };
  auto add = [&](const Cost &source, bool isOwn) {
    cost.ops += source.ops;
    cost.levels += source.levels;
    cost.reads += source.reads;
    cost.ownReads += isOwn * source.ownReads;
    cost.ownBytes += isOwn * source.ownBytes;
  };
  for (Operation &inner : op.getBody()->without_terminator()) {
    bool widensHalf = isa<arith::ExtFOp>(inner) &&
                      getElementBytes(inner.getOperand(0).getType()) > 1;
    if (isa<arith::ConstantOp>(inner) || widensHalf)
      continue;
    bool isSlow = isa<math::MathDialect>(inner.getDialect()) ||
                  isa<arith::DivFOp, NarrowOp>(inner);
    cost.ops += isSlow ? 10 : 1;
    if (auto extract = dyn_cast<tensor::ExtractOp>(inner))
      add(read(extract.getTensor()), /*isOwn=*/true);
  }
  for (OpOperand &operand : op->getOpOperands())
    if (Value tensor = operand.get();
        !op.isScalar(&operand) && op.payloadUsesValueFromOperand(&operand))
      add(inlined.lookup_or(stripViews(tensor).getDefiningOp(), read(tensor)),
          getNumElements(tensor) * kManyReaders >
              getNumElements(op.getResult(0)));
  ++cost.levels;
  return cost;
}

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

/// Whether a few users had better each compute `result` than pass it through
/// memory, as with an activation function's amax and its cast.
bool isWorthRepeating(Value result, const Cost &cost,
                      ArrayRef<OpOperand *> uses) {
  constexpr size_t kMostUses = 3;
  return cost.ops <= kOpsForATrip && uses.size() <= kMostUses &&
         cost.ownReads == 1 &&
         cost.ownBytes <= getElementBytes(getElementTypeOrSelf(result)) &&
         llvm::all_of(uses,
                      [&](OpOperand *use) { return isReadOnce(result, use); });
}

} // namespace

Inlining chooseInlined(func::FuncOp func, bool fuse) {
  Costs inlined;
  DenseSet<Operation *> heavy;
  for (auto op : func.getOps<linalg::GenericOp>()) {
    if (op.getNumResults() != 1 || op.getNumReductionLoops() > 0)
      continue;
    Cost cost = weigh(op, inlined);
    if (cost.ops > kMostOpsInTile)
      heavy.insert(op);
    Value result = op.getResult(0);
    SmallVector<OpOperand *> uses = getUsesThroughViews(result);
    if (uses.empty() || !llvm::all_of(uses, [&](OpOperand *use) {
          auto user = dyn_cast<linalg::GenericOp>(use->getOwner());
          return user && !(heavy.contains(op) && Root::isTranspose(user));
        }))
      continue;

    bool isFill = cost.ops == 0 && cost.reads == 0 && cost.levels == 1;
    bool pays = cost.isCheap() || isReadOnce(result, uses) ||
                llvm::all_of(uses, isSharedByTokens) ||
                isWorthRepeating(result, cost, uses);
    if (isFill || (fuse && pays && cost.ops + cost.levels <= kMostInlinedOps))
      inlined[op] = cost;
  }
  return {{llvm::from_range, inlined.keys()}, std::move(heavy)};
}

} // namespace mlir::fp8
