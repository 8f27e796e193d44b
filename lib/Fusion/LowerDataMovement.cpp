//===- LowerDataMovement.cpp - Reshapes, slices, pads, concatenations -----===//

#include "Dialect/Idioms.h"
#include "Fusion/Lowerings.h"
#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {
namespace {

Value extractInBounds(LocBuilder &b, Value tensor, ValueRange indices) {
  auto extract = tensor::ExtractOp::create(b, tensor, indices);
  extract->setAttr(attr::kInBounds, b.getUnitAttr());
  return extract;
}

/// The current element of a tensor of `shape` that has `part` at `offsets`, and
/// `elsewhere` around it.
Value overlay(LocBuilder &b, Value part, ArrayRef<int64_t> offsets,
              ArrayRef<int64_t> shape, Value elsewhere) {
  if (getNumElements(part) == 0)
    return elsewhere;
  SmallVector<Value> indices = createIndices(b, shape.size());
  Value isInside = arith::ConstantIntOp::create(b, 1, 1);
  for (auto [index, offset, extent, whole] :
       llvm::zip(indices, offsets, getShape(part), shape)) {
    if (extent == whole)
      continue;
    // Unsigned, an index before the part is as far outside as one after it.
    Value shifted =
        b.createOrFold<arith::SubIOp>(index, createIndex(b, offset));
    index = arith::MinUIOp::create(b, shifted, createIndex(b, extent - 1));
    isInside = b.createOrFold<arith::AndIOp>(
        arith::CmpIOp::create(b, arith::CmpIPredicate::eq, index, shifted),
        isInside);
  }
  return arith::SelectOp::create(b, isInside, extractInBounds(b, part, indices),
                                 elsewhere);
}

template <typename Op>
Value lowerReshape(LocBuilder &b, Op op) {
  return createView(b, op.getSrc(), getShape(op));
}

Value lowerSlice(LocBuilder &b, tensor::ExtractSliceOp op) {
  llvm::SmallBitVector dropped = op.getDroppedDims();
  SmallVector<AffineExpr> indices;
  unsigned loop = 0;
  for (auto [dim, offset, size, stride] : llvm::enumerate(
           op.getStaticOffsets(), op.getStaticSizes(), op.getStaticStrides())) {
    AffineExpr index =
        dropped[dim] ? b.getAffineConstantExpr(0) : b.getAffineDimExpr(loop++);
    // A bare loop would have to span its dimension. The remainder cancels
    // later.
    if (size < op.getSourceType().getDimSize(dim))
      index = index % size;
    indices.push_back(index * stride + offset);
  }
  Access source(op.getSource(),
                AffineMap::get(loop, 0, indices, b.getContext()));
  return createMap(b, op.getType(), source,
                   [](LocBuilder &, ValueRange in) { return in[0]; });
}

Value lowerPad(LocBuilder &b, tensor::PadOp op) {
  return createMap(b, op.getType(), {}, [&](LocBuilder &b, ValueRange) {
    Value padding =
        b.clone(*op.getConstantPaddingValue().getDefiningOp())->getResult(0);
    return overlay(b, op.getSource(), op.getStaticLow(), getShape(op), padding);
  });
}

/// Every part is read at every element, at an index that wraps round. Unlike a
/// clamped index that is affine, so parts can be inlined and read as vectors.
Value lowerConcat(LocBuilder &b, tensor::ConcatOp op) {
  AffineMap identity = b.getMultiDimIdentityMap(op.getRank());
  AffineExpr along = identity.getResult(op.getDim());
  SmallVector<Access> parts;
  SmallVector<int64_t> begins;
  int64_t begin = 0;
  for (Value part : op.getInputs()) {
    int64_t extent = getShape(part)[op.getDim()];
    if (extent == 0)
      continue;
    AffineExpr wrapped = (along + llvm::mod(-begin, extent)) % extent;
    parts.emplace_back(part, identity.replace(along, wrapped, op.getRank(), 0));
    begins.push_back(std::exchange(begin, begin + extent));
  }
  return createMap(b, op.getType(), parts, [&](LocBuilder &b, ValueRange in) {
    Value index = linalg::IndexOp::create(b, op.getDim()), element = in[0];
    for (auto [first, next] : llvm::drop_begin(llvm::zip(begins, in))) {
      Value isBefore = arith::CmpIOp::create(b, arith::CmpIPredicate::slt,
                                             index, createIndex(b, first));
      element = arith::SelectOp::create(b, isBefore, element, next);
    }
    return element;
  });
}

Value lowerEmbedding(LocBuilder &b, EmbeddingOp op) {
  unsigned rank = op.getType().getRank();
  Access ids(op.getIds(), b.getMultiDimIdentityMap(rank).dropResult(rank - 1));
  return createMap(b, op.getType(), ids, [&](LocBuilder &b, ValueRange in) {
    Value zero =
        arith::ConstantOp::create(b, b.getZeroAttr(getElementTypeOrSelf(op)));
    int64_t rows = getShape(op.getTable()).front();
    if (rows == 0)
      return zero;
    Value id = arith::IndexCastOp::create(b, b.getIndexType(), in[0]);
    Value row = arith::MinUIOp::create(b, id, createIndex(b, rows - 1));
    Value column = linalg::IndexOp::create(b, rank - 1);
    Value element = extractInBounds(b, op.getTable(), {row, column});
    Value isInside =
        arith::CmpIOp::create(b, arith::CmpIPredicate::eq, row, id);
    return arith::SelectOp::create(b, isInside, element, zero).getResult();
  });
}

Value lowerDetach(LocBuilder &, DetachOp op) { return op.getInput(); }

Value lowerAllSlice(LocBuilder &b, AllSliceOp op) {
  Value axisIndex = AxisIndexOp::create(
      b, RankedTensorType::get({}, b.getI64Type()), op.getAxis());
  Access position(axisIndex,
                  AffineMap::get(getShape(op).size(), 0, b.getContext()));
  return createMap(
      b, op.getType(), position, [&](LocBuilder &b, ValueRange in) {
        Value offset = arith::MulIOp::create(
            b, arith::IndexCastOp::create(b, b.getIndexType(), in[0]),
            createIndex(b, op.getChunk()));
        SmallVector<Value> indices = createIndices(b, getShape(op).size());
        indices[op.getDim()] =
            arith::AddIOp::create(b, indices[op.getDim()], offset);
        return extractInBounds(b, op.getInput(), indices);
      });
}

} // namespace

void populateDataMovementLowerings(RewritePatternSet &patterns) {
  addLowering(patterns, lowerReshape<tensor::CollapseShapeOp>);
  addLowering(patterns, lowerReshape<tensor::ExpandShapeOp>);
  addLowering(patterns, lowerSlice);
  addLowering(patterns, lowerPad);
  addLowering(patterns, lowerConcat);
  addLowering(patterns, lowerEmbedding);
  addLowering(patterns, lowerDetach);
  addLowering(patterns, lowerAllSlice);
}

} // namespace mlir::fp8
