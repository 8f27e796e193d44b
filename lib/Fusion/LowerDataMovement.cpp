//===- LowerDataMovement.cpp - Reshapes, slices, pads, concatenations -----===//

#include "Fusion/Lowerings.h"
#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {
namespace {

SmallVector<Value> createIndices(LocBuilder &b, Value tensor) {
  return llvm::map_to_vector(
      llvm::seq(getShape(tensor).size()),
      [&](size_t dim) -> Value { return linalg::IndexOp::create(b, dim); });
}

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
  SmallVector<Value> indices = createIndices(b, part);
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

Value lowerConcat(LocBuilder &b, tensor::ConcatOp op) {
  return createMap(b, op.getType(), {}, [&](LocBuilder &b, ValueRange) {
    Value element = arith::ConstantOp::create(
        b, b.getZeroAttr(op.getType().getElementType()));
    SmallVector<int64_t> offsets(op.getRank());
    for (Value part : op.getInputs()) {
      element = overlay(b, part, offsets, getShape(op), element);
      offsets[op.getDim()] += getShape(part)[op.getDim()];
    }
    return element;
  });
}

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
        SmallVector<Value> indices = createIndices(b, op);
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
  addLowering(patterns, lowerAllSlice);
}

} // namespace mlir::fp8
