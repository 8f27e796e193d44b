//===- GpuDecode.cpp - Codes that cuBLASLt cannot multiply ----------------===//
//
// Only packing is hoisted into `prepare`. What widens a weight is a dequantize,
// or a map that repeats its inputs, and `findFrozenValues` takes neither.
//
//===----------------------------------------------------------------------===//

#include "Fusion/GpuDecode.h"
#include "fp8/Dialect/Analysis.h"

namespace mlir::fp8 {
namespace {

AffineMap selectLoops(LocBuilder &b, ArrayRef<unsigned> loops) {
  return AffineMap::getMultiDimMapWithTargets(3, loops, b.getContext());
}

Value createByte(LocBuilder &b, int64_t value) {
  return arith::ConstantIntOp::create(b, value, 8);
}

/// Whether `loop` has the value `position`, modulo `period`.
Value isAt(LocBuilder &b, unsigned loop, int64_t position, int64_t period) {
  Value phase = arith::RemUIOp::create(b, linalg::IndexOp::create(b, loop),
                                       createIndex(b, period));
  return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, phase,
                               createIndex(b, position));
}

/// Each row three times over: its low parts at `low`, else its high parts.
Value splitMatrix(LocBuilder &b, const Scaled &matrix, int64_t low) {
  constexpr int64_t kParts = 3;
  AffineMap element = selectLoops(b, {0, 2});
  SmallVector<Access> inputs{{matrix.data, element}};
  for (const Access &parameters : accessParameters(matrix))
    inputs.emplace_back(parameters.tensor, parameters.map.compose(element));
  int64_t rows = getShape(matrix.data)[0], depth = getShape(matrix.data)[1];
  Type bf16 = b.getBF16Type();
  Value parts = createMap(
      b, RankedTensorType::get({rows, kParts, depth}, bf16), inputs,
      [&](LocBuilder &b, ValueRange in) -> Value {
        Value value = decodeElement(b, in[0], in.drop_front(), matrix.format);
        Value high =
            convertFloat(b, convertFloat(b, value, bf16), value.getType());
        Value part = arith::SelectOp::create(
            b, isAt(b, 1, low, kParts), arith::SubFOp::create(b, value, high),
            value);
        return convertFloat(b, part, bf16);
      });
  return createView(b, parts, {rows, kParts * depth});
}

/// A byte holds a column's codes of two rows, the even one in its low half. So
/// a vector of bytes lines up with one of activations, whatever the depth.
Value pack(LocBuilder &b, Value codes) {
  int64_t pairs = llvm::divideCeilSigned(getShape(codes)[0], 2);
  int64_t depth = getShape(codes)[1];
  Value paired =
      createView(b, createPad(b, codes, {2 * pairs, depth}), {pairs, 2, depth});
  Value halves =
      createMap(b, getTensorType(paired), {paired},
                [](LocBuilder &b, ValueRange in) -> Value {
                  return arith::SelectOp::create(
                      b, isAt(b, 1, 0, 2),
                      arith::AndIOp::create(b, in[0], createByte(b, 0xF)),
                      arith::ShLIOp::create(b, in[0], createByte(b, 4)));
                });
  return createReduce(b, halves,
                      createFill(b, {pairs, depth}, b.getI8IntegerAttr(0)), 1,
                      arith::AtomicRMWKind::ori);
}

Value unpack(LocBuilder &b, Value bytes, RankedTensorType type,
             IntegerFormat format) {
  AffineExpr row = b.getAffineDimExpr(0), column = b.getAffineDimExpr(1);
  Access pair(bytes,
              AffineMap::get(2, 0, {row.floorDiv(2), column}, b.getContext()));
  return createMap(b, type, pair, [&](LocBuilder &b, ValueRange in) -> Value {
    Value half = arith::SelectOp::create(
        b, isAt(b, 0, 0, 2), in[0],
        arith::ShRUIOp::create(b, in[0], createByte(b, 4)));
    Value code = arith::AndIOp::create(b, half, createByte(b, 0xF));
    if (!isSigned(format))
      return code;
    Value sign = createByte(b, 8);
    return arith::SubIOp::create(b, arith::XOrIOp::create(b, code, sign), sign);
  });
}

Value sumProducts(LocBuilder &b, const Matrices &matrices) {
  Type f32 = b.getF32Type();
  const auto &[lhs, rhs] = matrices;
  Value tokens = lhs.scales ? createDequantize(b, lhs, f32) : lhs.data;
  Value weight = createDequantize(b, rhs, f32);
  Value zeros = createFill(b, {getShape(tokens)[0], getShape(weight)[0]},
                           b.getF32FloatAttr(0));
  using utils::IteratorType;
  return linalg::GenericOp::create(
             b, zeros.getType(), ValueRange{tokens, weight}, zeros,
             ArrayRef{selectLoops(b, {0, 2}), selectLoops(b, {1, 2}),
                      selectLoops(b, {0, 1})},
             ArrayRef{IteratorType::parallel, IteratorType::parallel,
                      IteratorType::reduction},
             [&](OpBuilder &nested, Location loc, ValueRange in) {
               LocBuilder b(loc, nested);
               Value term =
                   arith::MulFOp::create(b, convertFloat(b, in[0], f32), in[1],
                                         arith::FastMathFlags::contract);
               linalg::YieldOp::create(
                   b, arith::AddFOp::create(b, in[2], term).getResult());
             })
      .getResult(0);
}

} // namespace

Value createThinProduct(LocBuilder &b, const Matrices &matrices) {
  const auto &[lhs, rhs] = matrices;
  if (!rhs.scales || rhs.zeroPoints || variesByDepth(rhs))
    return sumProducts(b, matrices);
  // A row's one scale can wait for the sum.
  Value sums = sumProducts(b, {lhs, {.data = rhs.data, .format = rhs.format}});
  AffineMap swapped =
      AffineMap::getPermutationMap(ArrayRef<unsigned>{1, 0}, b.getContext());
  Access scales(rhs.scales, accessScales(rhs).map.compose(swapped));
  return createMap(b, getTensorType(sums), {sums, scales},
                   [](LocBuilder &b, ValueRange in) {
                     return arith::MulFOp::create(
                         b, in[0], convertFloat(b, in[1], b.getF32Type()));
                   });
}

Matrices splitIntoBf16(LocBuilder &b, const Matrices &matrices) {
  return {{splitMatrix(b, matrices.lhs, 1)}, {splitMatrix(b, matrices.rhs, 2)}};
}

void packFourBitWeights(func::FuncOp func) {
  DenseSet<Value> frozen = findFrozenValues(func);
  for (auto op : func.getOps<DequantizeOp>()) {
    Value codes = op.getInput();
    if (!op.getFormat() || getBits(*op.getFormat()) != 4 ||
        !frozen.contains(codes) || getShape(codes).size() != 2 ||
        getNumElements(codes) == 0)
      continue;
    LocBuilder b(op.getLoc(), op);
    op.getInputMutable().assign(
        unpack(b, pack(b, codes), getTensorType(codes), *op.getFormat()));
  }
}

} // namespace mlir::fp8
