//===- LowerQuantization.cpp - The arithmetic of scales and casts ---------===//

#include "Fusion/Lowerings.h"

namespace mlir::fp8 {
namespace {

Value toBits(LocBuilder &b, Value value) {
  return arith::BitcastOp::create(b, b.getI32Type(), value);
}

Value fromBits(LocBuilder &b, Value bits) {
  return arith::BitcastOp::create(b, b.getF32Type(), bits);
}

Value maskBits(LocBuilder &b, Value value, uint32_t mask) {
  return arith::AndIOp::create(
      b, toBits(b, value),
      arith::ConstantIntOp::create(b, static_cast<int32_t>(mask), 32));
}

/// Reduces magnitudes as unsigned integers, among which NaN is the largest.
Value lowerAmax(LocBuilder &b, AmaxOp op) {
  // Each dimension becomes two: blocks, and the elements of one.
  SmallVector<int64_t> padded, blocked, reduced;
  for (auto [extent, size, count] :
       llvm::zip(getShape(op.getInput()), op.getBlock(), getShape(op))) {
    int64_t inner = count == 1 ? extent : size;
    padded.push_back(count * inner);
    blocked.append({count, inner});
    reduced.push_back(blocked.size() - 1);
  }
  Value input = createView(b, createPad(b, op.getInput(), padded), blocked);
  Value magnitudes = createMap(
      b, getTensorType(input).clone(b.getI32Type()), {input},
      [](LocBuilder &b, ValueRange in) {
        return maskBits(b, convertFloat(b, in[0], b.getF32Type()), 0x7FFFFFFF);
      });
  Value zeros = createFill(b, getShape(op), b.getI32IntegerAttr(0));
  Value maxima =
      createReduce(b, magnitudes, zeros, reduced, arith::AtomicRMWKind::maxu);
  return createMap(b, op.getType(), {maxima}, [](LocBuilder &b, ValueRange in) {
    return fromBits(b, in[0]);
  });
}

SmallVector<Value> lowerScale(LocBuilder &b, ScaleOp op) {
  RankedTensorType type = getTensorType(op.getAmax());
  Value quantize = createMap(
      b, type, {op.getAmax()}, [&](LocBuilder &b, ValueRange in) -> Value {
        Value floor = createF32(b, op.getFloor().convertToFloat());
        Value scale = arith::DivFOp::create(
            b, createF32(b, getLargestValue(op.getFormat())),
            arith::MaximumFOp::create(b, in[0], floor));
        if (op.getRule() == ScaleRule::Exact)
          return scale;
        // Dropping the mantissa would turn NaN into infinity.
        Value isNaN =
            arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, scale, scale);
        return arith::SelectOp::create(
            b, isNaN, scale, fromBits(b, maskBits(b, scale, 0xFF800000)));
      });
  Value dequantize =
      createMap(b, type, {quantize}, [](LocBuilder &b, ValueRange in) {
        return arith::DivFOp::create(b, createF32(b, 1), in[0]);
      });
  return {quantize, dequantize};
}

/// A cast or a dequantize: multiply in f32, then round once.
template <typename Op>
Value lowerScaling(LocBuilder &b, Op op) {
  SmallVector<Access> inputs{op.getInput()};
  if (op.getScales())
    inputs.push_back(accessScales(op.getScaled()));
  Type type = op.getType().getElementType();
  return createMap(b, op.getType(), inputs,
                   [&](LocBuilder &b, ValueRange in) -> Value {
                     Value value = convertFloat(b, in[0], b.getF32Type());
                     if (op.getScales())
                       value = arith::MulFOp::create(b, value, in[1]);
                     if (isFloat8(type))
                       return NarrowOp::create(b, type, value);
                     return convertFloat(b, value, type);
                   });
}

} // namespace

void populateQuantizationLowerings(RewritePatternSet &patterns) {
  addLowering(patterns, lowerAmax);
  addLowering(patterns, lowerScale);
  addLowering(patterns, lowerScaling<CastOp>);
  addLowering(patterns, lowerScaling<DequantizeOp>);
}

} // namespace mlir::fp8
