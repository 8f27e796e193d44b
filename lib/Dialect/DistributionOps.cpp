//===- DistributionOps.cpp - Meshes and collectives -----------------------===//

#include "fp8/Dialect/Stages.h"

namespace mlir::fp8 {

bool isCombinable(Type type) {
  return type.isF64() || type.isF32() || type.isBF16() || type.isF16() ||
         type.isSignlessInteger(32) || type.isSignlessInteger(64);
}

FloatType getWireType(MLIRContext *context, Wire wire) {
  switch (wire) {
  case Wire::F16:
    return Float16Type::get(context);
  case Wire::BF16:
    return BFloat16Type::get(context);
  case Wire::E4M3:
    return Float8E4M3FNType::get(context);
  case Wire::E5M2:
    return Float8E5M2Type::get(context);
  case Wire::None:
    break;
  }
  return {};
}

namespace {

LogicalResult verifyAxis(Operation *op, StringRef axis) {
  if (!Mesh::of(op).find(axis))
    return op->emitOpError()
           << "names '" << axis << "', which is not an axis of the mesh";
  return success();
}

/// Checks that `part` is each rank's chunk of `whole`.
LogicalResult verifyChunk(Operation *op, StringRef axis, uint64_t dim,
                          int64_t chunk, ArrayRef<int64_t> whole,
                          ArrayRef<int64_t> part) {
  if (failed(verifyAxis(op, axis)))
    return failure();
  if (dim >= whole.size())
    return op->emitOpError()
           << "names dimension " << dim << " of a tensor of " << whole.size();
  Mesh mesh = Mesh::of(op);
  if (chunk < getEvenChunk(whole[dim], mesh.getSize(axis)))
    return op->emitOpError() << "has chunks of " << chunk
                             << ", which do not cover " << whole[dim];
  SmallVector<int64_t> expected(whole);
  for (int64_t rank : getRanks(op)) {
    expected[dim] =
        takeChunk({0, whole[dim]}, chunk, mesh.getPosition(axis, rank)).size;
    if (part != ArrayRef(expected))
      return op->emitOpError()
             << "has a chunk of shape [" << part << "], but rank " << rank
             << "'s is [" << ArrayRef(expected) << "]";
  }
  return success();
}

LogicalResult verifyCombinable(Operation *op) {
  if (op->getNumOperands() == 0)
    return op->emitOpError("needs an input");
  Type first = getElementTypeOrSelf(op->getOperand(0));
  for (Value input : op->getOperands())
    if (getElementTypeOrSelf(input) != first)
      return op->emitOpError()
             << "mixes " << first << " with " << getElementTypeOrSelf(input);
  if (!isCombinable(first))
    return op->emitOpError() << "cannot combine " << first;
  return success();
}

LogicalResult verifyWire(Operation *op, Wire wire,
                         Combiner combiner = Combiner::Sum) {
  if (wire == Wire::None)
    return success();
  if (combiner == Combiner::Max)
    return op->emitOpError("takes a maximum, which has no wire");
  Type element = getElementTypeOrSelf(op->getOperand(0));
  FloatType narrow = getWireType(op->getContext(), wire);
  if (element != narrow &&
      !(isa<FloatType>(element) &&
        element.getIntOrFloatBitWidth() > narrow.getWidth()))
    return op->emitOpError()
           << "cannot narrow " << element << " to " << stringifyWire(wire);
  return success();
}

template <typename Op>
LogicalResult verifyPeer(Op op, bool mayBeSelf) {
  if (failed(verifyAxis(op, op.getAxis())))
    return failure();
  Mesh mesh = Mesh::of(op);
  int64_t peer = op.getPeer(), size = mesh.getSize(op.getAxis());
  if (peer < 0 || peer >= size)
    return op.emitOpError() << "names position " << peer << " on an axis of "
                            << size << " ranks";
  for (int64_t rank : getRanks(op))
    if (!mayBeSelf && mesh.getPosition(op.getAxis(), rank) == peer)
      return op.emitOpError() << "makes rank " << rank << " its own peer";
  return success();
}

/// Slices what an all-reduce alone feeds: over the same axis that is a
/// reduce-scatter, and over another the slice can go first.
struct SliceOfAllReduce : OpRewritePattern<AllSliceOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(AllSliceOp op,
                                PatternRewriter &rewriter) const override {
    auto reduce = op.getInput().getDefiningOp<AllReduceOp>();
    if (!reduce || reduce.getNumResults() != 1 || !reduce->hasOneUse())
      return failure();
    rewriter.setInsertionPoint(reduce);
    Value input = reduce.getOperand(0);
    if (reduce.getAxis() == op.getAxis()) {
      rewriter.replaceOp(op, ReduceScatterOp::create(
                                 rewriter, reduce.getLoc(), op.getType(),
                                 reduce.getCombiner(), input, op.getAxis(),
                                 op.getDim(), op.getChunk(), reduce.getWire()));
    } else {
      Value slice =
          AllSliceOp::create(rewriter, op.getLoc(), op.getType(), input,
                             op.getAxis(), op.getDim(), op.getChunk());
      rewriter.replaceOp(
          op, AllReduceOp::create(rewriter, reduce.getLoc(), op.getType(),
                                  reduce.getCombiner(), slice, reduce.getAxis(),
                                  reduce.getWire()));
    }
    rewriter.eraseOp(reduce);
    return success();
  }
};

} // namespace

LogicalResult MeshOp::verify() {
  if (getAxes().size() != getSizes().size()) // C1
    return emitOpError() << "has " << getAxes().size() << " axes but "
                         << getSizes().size() << " sizes";
  int64_t ranks = 1;
  for (auto [axis, size] : llvm::zip(getAxes(), getSizes())) {
    if (llvm::count(getAxes(), axis) > 1) // C1
      return emitOpError() << "names " << axis << " twice";
    if (size < 1) // C1
      return emitOpError() << "gives " << axis << " size " << size;
    if (size > Mesh::kMaxRanks / ranks) // C2
      return emitOpError() << "has more than " << Mesh::kMaxRanks << " ranks";
    ranks *= size;
  }
  if (*(*this)->getBlock()->getOps<MeshOp>().begin() != *this) // C3
    return emitOpError("is the module's second mesh");
  return success();
}

LogicalResult ReshardOp::verify() {
  if (getSharding().isPartial()) // C2
    return emitOpError("cannot make a value partial");
  return getSharding().verifyFor(getShape(getInput()), Mesh::of(*this),
                                 [&] { return emitOpError(); }); // C1
}

OpFoldResult ReshardOp::fold(FoldAdaptor) {
  auto previous = getInput().getDefiningOp<ReshardOp>();
  if (previous && previous.getSharding() == getSharding())
    return previous.getResult();
  return {};
}

LogicalResult HandoffOp::verify() {
  auto module = (*this)->getParentOfType<ModuleOp>();
  uint64_t stages = module ? getStageCount(module) : 1;
  if (getFrom() == getTo() || std::max(getFrom(), getTo()) >= stages) // C1
    return emitOpError() << "needs two different stages among the module's "
                         << stages;
  return success();
}

ShardingRule HandoffOp::getShardingRule() {
  return ShardingRule::elementwise(*this);
}

LogicalResult AxisIndexOp::verify() { return verifyAxis(*this, getAxis()); }

LogicalResult AllSliceOp::verify() {
  return verifyChunk(*this, getAxis(), getDim(), getChunk(),
                     getShape(getInput()), getShape(getResult()));
}

OpFoldResult AllSliceOp::fold(FoldAdaptor) {
  auto gather = getInput().getDefiningOp<AllGatherOp>();
  if (gather && gather.getAxis() == getAxis() && gather.getDim() == getDim() &&
      gather.getChunk() == getChunk() && gather.getWire() == Wire::None)
    return gather.getInput();
  return {};
}

void AllSliceOp::getCanonicalizationPatterns(RewritePatternSet &patterns,
                                             MLIRContext *context) {
  patterns.add<SliceOfAllReduce>(context);
}

LogicalResult AllReduceOp::verify() {
  return success(succeeded(verifyAxis(*this, getAxis())) &&
                 succeeded(verifyCombinable(*this)) &&
                 succeeded(verifyWire(*this, getWire(), getCombiner())));
}

LogicalResult AllGatherOp::verify() {
  if (failed(verifyWire(*this, getWire())))
    return failure();
  return verifyChunk(*this, getAxis(), getDim(), getChunk(),
                     getShape(getResult()), getShape(getInput()));
}

LogicalResult ReduceScatterOp::verify() {
  if (failed(verifyCombinable(*this)) ||
      failed(verifyWire(*this, getWire(), getCombiner())))
    return failure();
  return verifyChunk(*this, getAxis(), getDim(), getChunk(),
                     getShape(getInput()), getShape(getResult()));
}

LogicalResult AllToAllOp::verify() {
  if (failed(verifyAxis(*this, getAxis())) ||
      failed(verifyWire(*this, getWire())))
    return failure();
  ArrayRef<int64_t> input = getShape(getInput()),
                    result = getShape(getResult());
  if (getGatherDim() == getSliceDim()) { // C3
    int64_t size = Mesh::of(*this).getSize(getAxis());
    if (getGatherDim() != 0 || getGatherChunk() != 1 || getSliceChunk() != 1 ||
        input != result || input.empty() || input[0] != size)
      return emitOpError() << "on one dimension needs it to be 0, with one row "
                              "for each of the "
                           << size << " ranks";
    return success();
  }
  SmallVector<int64_t> whole(input);
  if (getGatherDim() < std::min(input.size(), result.size()))
    whole[getGatherDim()] = result[getGatherDim()];
  if (failed(verifyChunk(*this, getAxis(), getGatherDim(), getGatherChunk(),
                         whole, input)))
    return failure();
  return verifyChunk(*this, getAxis(), getSliceDim(), getSliceChunk(), whole,
                     result);
}

LogicalResult BroadcastOp::verify() {
  return success(succeeded(verifyPeer(*this, true)) &&
                 succeeded(verifyWire(*this, getWire())));
}

LogicalResult SendOp::verify() { return verifyPeer(*this, false); }

LogicalResult RecvOp::verify() { return verifyPeer(*this, false); }

} // namespace mlir::fp8
