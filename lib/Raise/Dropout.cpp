//===- Dropout.cpp - Dropout as arithmetic on positions -------------------===//
//
// The seed and the stream make a key of 64 bits, once. An element's position
// then goes through two rounds of a mixer, with half of the key before each.
// Those are of 32 bits, which every vector unit multiplies.
//
//===----------------------------------------------------------------------===//

#include "Raise/Dropout.h"
#include "fp8/Dialect/Builders.h"

#include <cmath>

namespace mlir::fp8 {
namespace {

/// The multiplication and the shift of one step of a mixer.
struct MixStep {
  uint64_t factor;
  unsigned shift;
};
/// SplitMix64's finalizer, and Wellons' lowbias32.
constexpr MixStep kMix64[] = {
    {1, 30}, {0xBF58476D1CE4E5B9, 27}, {0x94D049BB133111EB, 31}};
constexpr MixStep kMix32[] = {{1, 16}, {0x7FEB352D, 15}, {0x846CA68B, 16}};
constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

Value createWord(LocBuilder &b, Value like, uint64_t bits) {
  Type type = like.getType();
  return arith::ConstantIntOp::create(
      b, type, APInt(type.getIntOrFloatBitWidth(), bits));
}

Value mixBits(LocBuilder &b, Value word, ArrayRef<MixStep> steps) {
  for (auto [factor, shift] : steps) {
    word = b.createOrFold<arith::MulIOp>(word, createWord(b, word, factor));
    word = arith::XOrIOp::create(
        b, word, arith::ShRUIOp::create(b, word, createWord(b, word, shift)));
  }
  return word;
}

Value takeHalf(LocBuilder &b, Value word, bool isHigh) {
  if (isHigh)
    word = arith::ShRUIOp::create(b, word, createWord(b, word, 32));
  return arith::TruncIOp::create(b, b.getI32Type(), word);
}

Value createKey(LocBuilder &b, DropoutOp op) {
  Value seed = op.getSeed();
  return createMap(
      b, getTensorType(seed), {seed}, [&](LocBuilder &b, ValueRange in) {
        Value stream =
            createWord(b, in[0], (op.getStream() + 1) * kGoldenRatio);
        return mixBits(
            b, arith::AddIOp::create(b, mixBits(b, in[0], kMix64), stream),
            kMix64);
      });
}

/// 32 random bits for the current element of a tensor of `shape`.
Value drawBits(LocBuilder &b, Value key, ArrayRef<int64_t> shape) {
  bool isHuge = ShapedType::getNumElements(shape) > UINT32_MAX;
  Type counter = b.getIntegerType(isHuge ? 64 : 32);
  Value place = arith::ConstantIntOp::create(b, counter, 0);
  for (auto [loop, extent] : llvm::enumerate(shape)) {
    Value index = arith::IndexCastOp::create(b, counter,
                                             linalg::IndexOp::create(b, loop));
    place = arith::AddIOp::create(
        b, arith::MulIOp::create(b, place, createWord(b, place, extent)),
        index);
  }
  Value first = takeHalf(b, key, false), second = takeHalf(b, key, true);
  if (isHuge) {
    second = arith::XOrIOp::create(b, second, takeHalf(b, place, true));
    place = takeHalf(b, place, false);
  }
  Value bits = mixBits(b, arith::XOrIOp::create(b, place, first), kMix32);
  return mixBits(b, arith::AddIOp::create(b, bits, second), kMix32);
}

} // namespace

LogicalResult expandDropout(DropoutOp op, PatternRewriter &rewriter) {
  LocBuilder b(op.getLoc(), rewriter);
  double rate = op.getRate().convertToDouble();
  Type element = getElementTypeOrSelf(op);
  Type wide = element.isF64() ? element : b.getF32Type();
  auto drop = [&](LocBuilder &b, ValueRange in) {
    // Of 31 bits, so that the limit can lie above them all.
    Value bits = drawBits(b, in[1], getShape(op));
    bits = arith::ShRUIOp::create(b, bits, createWord(b, bits, 1));
    Value isKept = arith::CmpIOp::create(
        b, arith::CmpIPredicate::uge, bits,
        createWord(b, bits, std::llround(std::ldexp(rate, 31))));
    Value gain = arith::ConstantOp::create(
        b, b.getFloatAttr(wide, rate < 1 ? 1 / (1 - rate) : 0));
    Value zero = arith::ConstantOp::create(b, b.getZeroAttr(wide));
    Value kept =
        arith::SelectOp::create(b, isKept, convertFloat(b, in[0], wide), zero);
    return convertFloat(b, arith::MulFOp::create(b, kept, gain), element);
  };
  Access key(createKey(b, op),
             AffineMap::get(getShape(op).size(), 0, b.getContext()));
  rewriter.replaceOp(op,
                     createMap(b, op.getType(), {op.getInput(), key}, drop));
  return success();
}

} // namespace mlir::fp8
