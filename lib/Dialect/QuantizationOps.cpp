//===- QuantizationOps.cpp - To codes and back ----------------------------===//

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

SmallVector<int64_t> getLayoutShape(ScaleLayout layout, int64_t rows,
                                    int64_t groups) {
  int64_t quads = llvm::divideCeilSigned(groups, 4);
  switch (layout) {
  case ScaleLayout::Panels:
    return {llvm::divideCeilSigned(rows, 32), groups, 32};
  case ScaleLayout::DepthMajor:
    return {groups, rows};
  case ScaleLayout::PaddedRows:
    return {rows, 4 * quads};
  case ScaleLayout::Tiles:
    return {llvm::divideCeilSigned(rows, 128), quads, 32, 4, 4};
  }
  llvm_unreachable("all layouts are listed");
}

LogicalResult verifyFormat(Operation *op, Value codes,
                           IntegerFormatAttr format) {
  Type type = getElementTypeOrSelf(codes);
  if (type.isInteger() && !format)
    return op->emitOpError(
        "needs the format of its integers: 'as' si8, ui8, si4 or ui4");
  if (!type.isInteger() && format)
    return op->emitOpError() << "has an integer format for codes of " << type;
  return success();
}

LogicalResult verifyScales(Operation *op, const Scaled &scaled) {
  if (scaled.zeroPoints &&
      (!scaled.format || !scaled.scales ||
       getShape(scaled.zeroPoints) != getShape(scaled.scales)))
    return op->emitOpError(
        "takes zero points only for integers, and one for each scale");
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

  SmallVector<int64_t> counts = getScaleShape(shape, block);
  if (scaled.layout && counts.size() != 2)
    return op->emitOpError("can lay out only the scales of a matrix");
  if (scaled.layout)
    counts = getLayoutShape(scaled.layout.getValue(), counts[0], counts[1]);
  Type expected = getTensorType(scaled.scales).clone(counts);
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
  for (ShardingRule::Dims &dims : llvm::drop_begin(rule.operands))
    dims = getScaleDims(rule.operands[0], *op.getBlock());
  return rule;
}

template <typename Op>
LogicalResult dropUnitScales(Op op, PatternRewriter &rewriter) {
  TypedAttr splat = op.getScales() ? getSplatValue(op.getScales()) : nullptr;
  if (!splat || !cast<FloatAttr>(splat).getValue().isExactlyValue(1.0) ||
      op.getZeroPoints())
    return failure();
  rewriter.modifyOpInPlace(op, [&] {
    op.getScalesMutable().clear();
    op.removeBlockAttr();
  });
  return success();
}

} // namespace

void AmaxOp::build(OpBuilder &builder, OperationState &state, Value input,
                   ArrayRef<int64_t> block, std::optional<Side> side) {
  build(builder, state,
        RankedTensorType::get(getScaleShape(getShape(input), block),
                              builder.getF32Type()),
        input, block,
        side ? SideAttr::get(builder.getContext(), *side) : nullptr);
}

LogicalResult AmaxOp::verify() {
  return verifyScales(*this, {getInput(), getResult(), getBlockAttr()});
}

/// The amax of amaxes, each a block of its own, is those amaxes.
OpFoldResult AmaxOp::fold(FoldAdaptor) {
  if (getInput().getDefiningOp<AmaxOp>() && getInput().getType() == getType() &&
      !getSide())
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

LogicalResult ScaleOp::inferReturnTypes(MLIRContext *context,
                                        std::optional<Location>, Adaptor op,
                                        SmallVectorImpl<Type> &types) {
  auto amax = dyn_cast<RankedTensorType>(op.getAmax().getType());
  if (!amax)
    return failure();
  bool isMx =
      llvm::is_contained({ScaleRule::E8M0, ScaleRule::E8M0Floor}, op.getRule());
  types.append(
      {amax, isMx ? amax.clone(Float8E8M0FNUType::get(context)) : amax});
  return success();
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

LogicalResult AffineScaleOp::inferReturnTypes(MLIRContext *context,
                                              std::optional<Location>,
                                              Adaptor op,
                                              SmallVectorImpl<Type> &types) {
  auto amax = dyn_cast<RankedTensorType>(op.getHigh().getType());
  if (!amax)
    return failure();
  types.append({amax, amax, amax.clone(IntegerType::get(context, 8))});
  return success();
}

LogicalResult AffineScaleOp::verify() {
  if (!getEps().isNormal() || getEps().isNegative()) // C1
    return emitOpError() << "has eps " << getEpsAttr()
                         << ", which is not a positive, normal f32";
  return success();
}

ShardingRule AffineScaleOp::getShardingRule() {
  return ShardingRule::elementwise(*this);
}

LogicalResult CastOp::verify() {
  return success(succeeded(verifyFormat(*this, *this, getFormatAttr())) &&
                 succeeded(verifyScales(*this, getScaled())));
}

ShardingRule CastOp::getShardingRule() { return getScalingRule(*this); }

LogicalResult CastOp::canonicalize(CastOp op, PatternRewriter &rewriter) {
  return dropUnitScales(op, rewriter);
}

LogicalResult DequantizeOp::verify() {
  return success(succeeded(verifyFormat(*this, getInput(), getFormatAttr())) &&
                 succeeded(verifyScales(*this, getScaled())));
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
