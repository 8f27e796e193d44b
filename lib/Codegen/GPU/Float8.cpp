//===- Float8.cpp - Float8 conversion by the GPU's instructions -----------===//
//
// The instructions convert two values at once. An odd one out is its own pair.
//
//===----------------------------------------------------------------------===//

#include "Codegen/Float8.h"
#include "fp8/Passes.h"

#include <bit>

namespace mlir::fp8 {

/// The elements of a vector, or a scalar, with the last repeated to make pairs.
static SmallVector<Value> getPairedElements(LocBuilder &b, Value value) {
  SmallVector<Value> elements{value};
  if (isa<VectorType>(value.getType()))
    elements = vector::ToElementsOp::create(b, value).getResults();
  if (elements.size() % 2 != 0)
    elements.push_back(elements.back());
  return elements;
}

/// The elements of `pairs`, in the shape of `like`.
static Value joinPairs(LocBuilder &b, ArrayRef<Value> pairs, Value like) {
  SmallVector<Value> elements;
  for (Value pair : pairs)
    llvm::append_range(elements,
                       vector::ToElementsOp::create(b, pair).getResults());
  auto type =
      dyn_cast<VectorType>(withElements(like, elements.front().getType()));
  if (!type)
    return elements.front();
  return vector::FromElementsOp::create(
      b, type, ArrayRef(elements).take_front(type.getNumElements()));
}

Value encodeOnGpu(LocBuilder &b, Value values, FloatType format) {
  SmallVector<Value> elements = getPairedElements(b, values), pairs;
  // The first operand lands in the high byte.
  for (size_t low = 0; low < elements.size(); low += 2)
    pairs.push_back(NVVM::ConvertF32x2ToF8x2Op::create(
        b, b.getI16Type(), elements[low + 1], elements[low],
        NVVM::FPRoundingMode::RN, NVVM::SaturationMode::SATFINITE,
        /*relu=*/false, format));

  // Joining whole pairs spares taking their bytes apart.
  Value words = vector::FromElementsOp::create(
      b, VectorType::get(pairs.size(), b.getI16Type()), pairs);
  Value bytes = vector::BitCastOp::create(
      b, VectorType::get(elements.size(), b.getI8Type()), words);
  return bytes.getType() == withElements(values, b.getI8Type())
             ? bytes
             : joinPairs(b, bytes, values);
}

Value decodeOnGpu(LocBuilder &b, Value codes, FloatType format) {
  SmallVector<Value> elements = getPairedElements(b, codes), pairs;
  for (size_t low = 0; low < elements.size(); low += 2) {
    Value pair = vector::FromElementsOp::create(
        b, VectorType::get(2, b.getI8Type()), ArrayRef(elements).slice(low, 2));
    pairs.push_back(NVVM::ConvertF8x2ToF16x2Op::create(
        b, VectorType::get(2, b.getF16Type()), pair, /*relu=*/false, format));
  }
  return convertFloat(b, joinPairs(b, pairs, codes), b.getF32Type());
}

/// A byte in the mantissa of 2^23 adds its value to it. That takes two of the
/// fastest instructions, where a conversion would not keep up with memory.
Value widenBytesOnGpu(LocBuilder &b, Value bytes, bool isSigned) {
  int32_t offset = isSigned ? 128 : 0;
  float base = 0x1p23f + static_cast<float>(offset);
  Value words =
      arith::ExtUIOp::create(b, withElements(bytes, b.getI32Type()), bytes);
  words = arith::XOrIOp::create(
      b, words,
      createSplat(b, words, b.getI32IntegerAttr(std::bit_cast<int32_t>(base))));
  Value shifted =
      arith::BitcastOp::create(b, withElements(bytes, b.getF32Type()), words);
  return arith::SubFOp::create(
      b, shifted, createSplat(b, shifted, b.getF32FloatAttr(base)));
}

} // namespace mlir::fp8
