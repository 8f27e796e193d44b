//===- Root.cpp - What a row and lane of a root compute and read ----------===//

#include "Fusion/Fusion.h"

#include <numeric>

namespace mlir::fp8 {

bool Root::isTranspose(linalg::GenericOp op) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  return maps.size() == 2 && op.getNumDpsInputs() == 1 && maps[0] != maps[1] &&
         maps[0].isPermutation() && maps[1].isPermutation() &&
         maps[0].getResults().back() != maps[1].getResults().back() &&
         op.getBody()->getTerminator()->getOperand(0) ==
             op.getBody()->getArgument(0);
}

/// The operand in whose row-major order `op` runs.
static OpOperand *getLeadingOperand(linalg::GenericOp op) {
  return Root::isTranspose(op) ? op.getDpsInputOperand(0)
                               : op.getDpsInitOperand(0);
}

static Indices getLoopsAt(OpOperand *operand, AffineExpr offset,
                          const IndexSpace &space) {
  auto op = cast<linalg::GenericOp>(operand->getOwner());
  Indices loops(op.getNumLoops());
  for (auto [loop, index] :
       llvm::zip(op.getMatchingIndexingMap(operand).getResults(),
                 space.delinearize(offset, getShape(operand->get()))))
    if (auto bare = dyn_cast<AffineDimExpr>(loop))
      loops[bare.getPosition()] = index;
  return loops;
}

Indices getLoopsAt(OpResult result, AffineExpr offset,
                   const IndexSpace &space) {
  auto op = cast<linalg::GenericOp>(result.getOwner());
  return getLoopsAt(op.getDpsInitOperand(result.getResultNumber()), offset,
                    space);
}

AffineExpr getOffsetAt(OpOperand &operand, ArrayRef<AffineExpr> loops,
                       const IndexSpace &space) {
  auto op = cast<linalg::GenericOp>(operand.getOwner());
  return space.linearize(
      space.apply(op.getMatchingIndexingMap(&operand), loops),
      op.getShape(&operand));
}

SmallVector<int64_t> Root::getIterationShape(linalg::GenericOp op) {
  return SmallVector<int64_t>(getShape(getLeadingOperand(op)->get()));
}

static int64_t countLanes(linalg::GenericOp op, int64_t rows) {
  return foldsAcrossLanes(op)
             ? getReducedCount(op)
             : std::max<int64_t>(1, getNumElements(op.getResult(0)) / rows);
}

Root::Root(linalg::GenericOp op, const RowLoop &loop, int64_t first)
    : op(op), isFold(foldsAcrossLanes(op)),
      space(op.getContext(), loop.extent,
            countLanes(op, loop.extent * loop.firsts.size())) {
  AffineExpr row = space.get(IndexSpace::kRow) * loop.step + first,
             lane = space.get(IndexSpace::kLane);
  loops = getLoopsAt(getLeadingOperand(op),
                     isFold ? row : row * getLanes() + lane, space);
  if (!isFold)
    return;
  SmallVector<unsigned> reduced;
  op.getReductionDims(reduced);
  auto extents = llvm::map_to_vector(
      reduced, [&](unsigned dim) { return op.getStaticLoopRanges()[dim]; });
  for (auto [dim, index] : llvm::zip(reduced, space.delinearize(lane, extents)))
    loops[dim] = index;
}

AffineExpr Root::getOffset(unsigned result) const {
  return getOffsetAt(*linalg::GenericOp(op).getDpsInitOperand(result), loops,
                     space);
}

/// A thin product takes all its tokens and several features at once. Then each
/// weight is decoded once, and each activation serves several weights.
RowLoop getRowLoop(const Fusion &fusion) {
  constexpr int64_t kMostFeatures = 4;
  const auto *product = llvm::find_if(fusion.roots, isThinProduct);
  if (product == fusion.roots.end())
    return {fusion.rows};
  ArrayRef<int64_t> shape = getShape((*product)->getResult(0));
  int64_t step = std::gcd(shape[1], kMostFeatures);
  RowLoop loop{shape[1] / step, step, {}};
  for (int64_t token : llvm::seq(shape[0]))
    for (int64_t feature : llvm::seq(step))
      loop.firsts.push_back(token * shape[1] + feature);
  return loop;
}

static void collectReads(linalg::GenericOp op, Indices loops, IndexSpace &space,
                         const DenseSet<Operation *> &inlined,
                         SmallVectorImpl<Read> &reads) {
  for (auto [loop, extent] : llvm::zip(loops, op.getStaticLoopRanges()))
    if (!loop)
      loop = space.add(extent);
  for (auto index : op.getBody()->getOps<linalg::IndexOp>())
    reads.push_back({{}, loops[index.getDim()]});
  for (auto extract : op.getBody()->getOps<tensor::ExtractOp>())
    reads.push_back({stripViews(extract.getTensor()), {}});

  DenseSet<std::pair<Value, AffineExpr>> seen;
  for (OpOperand &operand : op->getOpOperands()) {
    if (op.isScalar(&operand) || !op.payloadUsesValueFromOperand(&operand))
      continue;
    Value tensor = stripViews(operand.get());
    AffineExpr offset = getOffsetAt(operand, loops, space);
    if (!seen.insert({tensor, offset}).second)
      continue;
    if (inlined.contains(tensor.getDefiningOp()))
      collectReads(tensor.getDefiningOp<linalg::GenericOp>(),
                   getLoopsAt(cast<OpResult>(tensor), offset, space), space,
                   inlined, reads);
    else
      reads.push_back({tensor, offset});
  }
}

SmallVector<Read> getReads(const Root &root,
                           const DenseSet<Operation *> &inlined) {
  SmallVector<Read> reads;
  IndexSpace space = root.space;
  collectReads(root.op, root.loops, space, inlined, reads);
  return reads;
}

} // namespace mlir::fp8
