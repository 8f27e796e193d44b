//===- QuantizationOps.cpp - To float8 and back ---------------------------===//

#include "fp8/Dialect/Analysis.h"

namespace mlir::fp8 {

float getLargestValue(Type format) {
  return APFloat::getLargest(cast<FloatType>(format).getFloatSemantics())
      .convertToFloat();
}

SmallVector<int64_t> getScaleShape(ArrayRef<int64_t> shape,
                                   ArrayRef<int64_t> block) {
  SmallVector<int64_t> counts;
  for (auto [extent, size] : llvm::zip_equal(shape, block))
    counts.push_back(size == kWholeDim ? 1
                                       : llvm::divideCeilSigned(extent, size));
  return counts;
}

LogicalResult verifyScales(Operation *op, const Scaled &scaled) {
  if (!scaled.scales && !scaled.block)
    return success();
  if (!scaled.scales || !scaled.block)
    return op->emitOpError("needs both scales and their block, or neither");

  ArrayRef<int64_t> shape = getShape(scaled.data), block = scaled.block;
  if (block.size() != shape.size() || llvm::any_of(block, [](int64_t size) {
        return size < 1 && size != kWholeDim;
      }))
    return op->emitOpError()
           << "has block [" << block << "], but " << scaled.data.getType()
           << " needs " << shape.size() << " extents, each positive or -1";

  Type expected =
      getTensorType(scaled.scales).clone(getScaleShape(shape, block));
  if (scaled.scales.getType() != expected)
    return op->emitOpError()
           << "needs " << expected << " for blocks [" << block << "] of "
           << scaled.data.getType() << ", not " << scaled.scales.getType();
  return success();
}

namespace {

template <typename Op>
ShardingRule getScalingRule(Op op) {
  ShardingRule rule = ShardingRule::elementwise(op);
  if (op.getScales())
    rule.operands[1] = getScaleDims(rule.operands[0], *op.getBlock());
  return rule;
}

template <typename Op>
LogicalResult dropUnitScales(Op op, PatternRewriter &rewriter) {
  TypedAttr splat = op.getScales() ? getSplatValue(op.getScales()) : nullptr;
  if (!splat || !cast<FloatAttr>(splat).getValue().isExactlyValue(1.0))
    return failure();
  rewriter.modifyOpInPlace(op, [&] {
    op.getScalesMutable().clear();
    op.removeBlockAttr();
  });
  return success();
}

} // namespace

void AmaxOp::build(OpBuilder &builder, OperationState &state, Value input,
                   ArrayRef<int64_t> block) {
  build(builder, state,
        RankedTensorType::get(getScaleShape(getShape(input), block),
                              builder.getF32Type()),
        input, block);
}

LogicalResult AmaxOp::verify() {
  return verifyScales(*this, {getInput(), getResult(), getBlockAttr()});
}

/// The amax of amaxes, each a block of its own, is those amaxes.
OpFoldResult AmaxOp::fold(FoldAdaptor) {
  if (getInput().getDefiningOp<AmaxOp>() && getInput().getType() == getType())
    return getInput();
  return {};
}

ShardingRule AmaxOp::getShardingRule() {
  ShardingRule rule = ShardingRule::elementwise(*this);
  for (ShardingRule::Factor &factor : rule.factors)
    factor.combiner = Combiner::Max;
  rule.results[0] = getScaleDims(rule.operands[0], getBlock());
  return rule;
}

LogicalResult ScaleOp::verify() {
  float floor = getFloor().convertToFloat();
  if (!(floor > 0) || std::isinf(getLargestValue(getFormat()) / floor)) // C1
    return emitOpError() << "has floor " << getFloorAttr()
                         << ", under which the scale is not finite";
  return success();
}

ShardingRule ScaleOp::getShardingRule() {
  return ShardingRule::elementwise(*this);
}

LogicalResult CastOp::verify() { return verifyScales(*this, getScaled()); }

ShardingRule CastOp::getShardingRule() { return getScalingRule(*this); }

LogicalResult CastOp::canonicalize(CastOp op, PatternRewriter &rewriter) {
  return dropUnitScales(op, rewriter);
}

LogicalResult DequantizeOp::verify() {
  return verifyScales(*this, getScaled());
}

ShardingRule DequantizeOp::getShardingRule() { return getScalingRule(*this); }

OpFoldResult DequantizeOp::fold(FoldAdaptor) {
  if (!getScales() && getInput().getType() == getType())
    return getInput();
  return {};
}

LogicalResult DequantizeOp::canonicalize(DequantizeOp op,
                                         PatternRewriter &rewriter) {
  return dropUnitScales(op, rewriter);
}

} // namespace mlir::fp8
