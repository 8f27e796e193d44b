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

Value createWord(LocBuilder &b, uint32_t bits) {
  return arith::ConstantIntOp::create(b, static_cast<int32_t>(bits), 32);
}

Value maskBits(LocBuilder &b, Value value, uint32_t mask) {
  return arith::AndIOp::create(b, toBits(b, value), createWord(b, mask));
}

Value createReciprocals(LocBuilder &b, Value scales) {
  Type f32 = b.getF32Type();
  return createMap(b, getTensorType(scales).clone(f32), {scales},
                   [&](LocBuilder &b, ValueRange in) {
                     return arith::DivFOp::create(b, createF32(b, 1),
                                                  convertFloat(b, in[0], f32));
                   });
}

/// The bits of an element's magnitude, or 0 if it is not on `side`. As unsigned
/// integers they have the magnitudes' order, with NaN the largest.
Value getMagnitude(LocBuilder &b, Value element, std::optional<Side> side) {
  Value value = convertFloat(b, element, b.getF32Type());
  Value bits = maskBits(b, value, 0x7FFFFFFF);
  if (!side)
    return bits;
  Value isOpposite =
      arith::CmpFOp::create(b,
                            side == Side::Positive ? arith::CmpFPredicate::OLT
                                                   : arith::CmpFPredicate::OGT,
                            value, createF32(b, 0));
  return arith::SelectOp::create(b, isOpposite, createWord(b, 0), bits);
}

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
  // A tile is no run of memory, so its columns go first.
  if (blocked.size() == 4 && blocked[1] > 1 && blocked[2] > 1 && blocked[3] > 1)
    return AmaxOp::create(
        b,
        AmaxOp::create(b, op.getInput(), {op.getBlock()[0], 1}, op.getSide()),
        {1, op.getBlock()[1]});

  Value input = createView(b, createPad(b, op.getInput(), padded), blocked);
  Value magnitudes = createMap(b, getTensorType(input).clone(b.getI32Type()),
                               {input}, [&](LocBuilder &b, ValueRange in) {
                                 return getMagnitude(b, in[0], op.getSide());
                               });
  Value zeros = createFill(b, getShape(op), b.getI32IntegerAttr(0));
  Value maxima =
      createReduce(b, magnitudes, zeros, reduced, arith::AtomicRMWKind::maxu);
  return createMap(b, op.getType(), {maxima}, [](LocBuilder &b, ValueRange in) {
    return fromBits(b, in[0]);
  });
}

/// The biased exponent of the MX scale for `amax`.
Value getMxExponent(LocBuilder &b, Value amax, ScaleOp op) {
  using arith::CmpIPredicate;
  float largest = getLargestValue(op.getFormat());
  auto getField = [&](Value bits) {
    return arith::ShRUIOp::create(b, bits, createWord(b, 23));
  };
  auto isBelow = [&](Value bits, uint32_t limit) {
    return arith::CmpIOp::create(b, CmpIPredicate::ult, bits,
                                 createWord(b, limit));
  };
  Value exponent, magnitude = maskBits(b, amax, 0x7FFFFFFF);
  if (op.getRule() == ScaleRule::E8M0Floor) {
    exponent = arith::SubIOp::create(b, getField(magnitude),
                                     createWord(b, std::ilogb(largest)));
    exponent = arith::MaxSIOp::create(b, exponent, createWord(b, 0));
  } else {
    Value bits = toBits(b, arith::MulFOp::create(b, fromBits(b, magnitude),
                                                 createF32(b, 1 / largest)));
    // Any mantissa carries into the exponent; but 2^-127 is subnormal.
    exponent = arith::SelectOp::create(
        b, isBelow(bits, 0x00400001), createWord(b, 0),
        getField(arith::AddIOp::create(b, bits, createWord(b, 0x007FFFFF))));
  }
  return arith::SelectOp::create(b, isBelow(magnitude, 0x7F800000), exponent,
                                 createWord(b, 0xFF));
}

SmallVector<Value> lowerScale(LocBuilder &b, ScaleOp op) {
  RankedTensorType stored = getTensorType(op.getDequantize());
  if (!stored.getElementType().isF32()) {
    Value dequantize =
        createMap(b, stored, {op.getAmax()}, [&](LocBuilder &b, ValueRange in) {
          Value byte = arith::TruncIOp::create(b, b.getI8Type(),
                                               getMxExponent(b, in[0], op));
          return arith::BitcastOp::create(b, stored.getElementType(), byte);
        });
    return {createReciprocals(b, dequantize), dequantize};
  }
  Value quantize = createMap(
      b, stored, {op.getAmax()}, [&](LocBuilder &b, ValueRange in) -> Value {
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
  return {quantize, createReciprocals(b, quantize)};
}

struct CodeRange {
  explicit CodeRange(IntegerFormat format)
      : steps(static_cast<float>((1 << getBits(format)) - 1)),
        least(isSigned(format) ? -(steps + 1) / 2 : 0) {}

  /// The code nearest `offset` + `value` rounded. NaN gives the least.
  Value encode(LocBuilder &b, Value value, Value offset) const {
    value = math::RoundEvenOp::create(b, value);
    if (offset)
      value = arith::AddFOp::create(b, value, offset);
    value = arith::MaxNumFOp::create(b, value, createF32(b, least));
    value = arith::MinNumFOp::create(b, value, createF32(b, least + steps));
    return arith::TruncIOp::create(
        b, b.getI8Type(), arith::FPToSIOp::create(b, b.getI32Type(), value));
  }

  float steps, least;
};

SmallVector<Value> lowerAffineScale(LocBuilder &b, AffineScaleOp op) {
  CodeRange range(op.getFormat());
  Value low = op.getLow();
  Value dequantize = createMap(
      b, getTensorType(op.getHigh()),
      llvm::to_vector_of<Access>(op->getOperands()),
      [&](LocBuilder &b, ValueRange in) {
        Value span = low ? arith::AddFOp::create(b, in[0], in[1]) : in[0];
        Value step = arith::DivFOp::create(
            b, span, createF32(b, low ? range.steps : range.steps / 2));
        return arith::MaximumFOp::create(
            b, step, createF32(b, op.getEps().convertToFloat()));
      });
  RankedTensorType type = getTensorType(op.getZeroPoints());
  auto middle = static_cast<int>(range.least + (range.steps + 1) / 2);
  Value zeroPoints =
      low ? createMap(b, type, {low, dequantize},
                      [&](LocBuilder &b, ValueRange in) {
                        return range.encode(
                            b, arith::DivFOp::create(b, in[0], in[1]),
                            createF32(b, range.least));
                      })
          : createFill(b, type.getShape(),
                       b.getI8IntegerAttr(static_cast<int8_t>(middle)));
  return {createReciprocals(b, dequantize), dequantize, zeroPoints};
}

/// Maps the elements of `op`'s input, and their blocks' parameters.
template <typename Op>
Value mapScaled(LocBuilder &b, Op op, ElementFn element) {
  SmallVector<Access> inputs{op.getInput()};
  inputs.append(accessParameters(op.getScaled()));
  return createMap(b, op.getType(), inputs, element);
}

Value lowerCast(LocBuilder &b, CastOp op) {
  return mapScaled(b, op, [&](LocBuilder &b, ValueRange in) -> Value {
    Value value = convertFloat(b, in[0], b.getF32Type());
    if (op.getScales())
      value = arith::MulFOp::create(b, value, in[1]);
    if (!op.getFormat())
      return NarrowOp::create(b, getElementTypeOrSelf(op), value);
    Value zeroPoint = op.getZeroPoints()
                          ? decodeElement(b, in[2], {}, op.getFormatAttr())
                          : nullptr;
    return CodeRange(*op.getFormat()).encode(b, value, zeroPoint);
  });
}

Value lowerDequantize(LocBuilder &b, DequantizeOp op) {
  return mapScaled(b, op, [&](LocBuilder &b, ValueRange in) {
    return convertFloat(
        b, decodeElement(b, in[0], in.drop_front(), op.getFormatAttr()),
        getElementTypeOrSelf(op));
  });
}

} // namespace

void populateQuantizationLowerings(RewritePatternSet &patterns) {
  addLowering(patterns, lowerAmax);
  addLowering(patterns, lowerScale);
  addLowering(patterns, lowerAffineScale);
  addLowering(patterns, lowerCast);
  addLowering(patterns, lowerDequantize);
}

} // namespace mlir::fp8
