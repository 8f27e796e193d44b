//===- LegalizeCollectives.cpp - Equal, contiguous pieces on the wire -----===//
//
// A communicator moves one equal piece for each rank, back to back. So the
// pieces become a leading dimension: to gather [4, 2] and [4, 1] into [4, 3],
// both are padded to [4, 2] and gathered as [2, 4, 2], which is transposed,
// viewed as [4, 4] and trimmed. An even split of dimension 0 needs only views.
//
//===----------------------------------------------------------------------===//

#include "fp8/Dialect/Builders.h"
#include "fp8/Passes.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_LEGALIZECOLLECTIVES
#include "fp8/Passes.h.inc"

namespace {

Value padDim(LocBuilder &b, Value tensor, unsigned dim, int64_t extent) {
  SmallVector<int64_t> shape(getShape(tensor));
  shape[dim] = extent;
  return createPad(b, tensor, shape);
}

/// Cuts `dim` into a piece for each rank, and stacks them in a new dimension 0.
Value cut(LocBuilder &b, Value whole, unsigned dim, int64_t chunk,
          int64_t ranks) {
  SmallVector<int64_t> shape(getShape(whole));
  shape[dim] = std::min(chunk, shape[dim]);
  whole = padDim(b, whole, dim, ranks * shape[dim]);
  shape.insert(shape.begin() + dim, ranks);
  return createTranspose(b, createView(b, whole, shape),
                         computePermutationVector(shape.size(), dim, 0));
}

/// Joins stacked pieces along their `dim`, and trims the whole to `shape`.
Value join(LocBuilder &b, Value pieces, unsigned dim, ArrayRef<int64_t> shape) {
  SmallVector<int64_t> joined(getShape(pieces).drop_front());
  joined[dim] *= getShape(pieces).front();
  pieces = createTranspose(b, pieces,
                           computePermutationVector(joined.size() + 1, 0, dim));
  return createTrim(b, createView(b, pieces, joined), shape);
}

RankedTensorType withPieces(Value pieces, int64_t count) {
  SmallVector<int64_t> shape(getShape(pieces));
  shape.front() = count;
  return getTensorType(pieces).clone(shape);
}

/// Flips the magnitude of negative numbers, which turns the bits of floats into
/// signed integers of the same order, and back.
Value flipNegative(LocBuilder &b, Value bits) {
  unsigned width = bits.getType().getIntOrFloatBitWidth();
  Value sign = arith::ShRSIOp::create(
      b, bits, arith::ConstantIntOp::create(b, width - 1, width));
  Value magnitude = arith::ShRUIOp::create(
      b, sign, arith::ConstantIntOp::create(b, 1, width));
  return arith::XOrIOp::create(b, bits, magnitude);
}

Type getWideFloat(Type type) {
  return type.isF64() ? type : Float32Type::get(type.getContext());
}

/// What travels for `tensor`: for a maximum of floats, integers with NaN on
/// top.
Value encode(LocBuilder &b, Value tensor, Combiner combiner) {
  RankedTensorType type = getTensorType(tensor);
  if (combiner != Combiner::Max || !isa<FloatType>(type.getElementType()))
    return tensor;
  Type wide = getWideFloat(type.getElementType());
  IntegerType key = b.getIntegerType(wide.getIntOrFloatBitWidth());
  return createMap(
      b, type.clone(key), {tensor}, [&](LocBuilder &b, ValueRange in) {
        Value value = convertFloat(b, in[0], wide);
        Value isNaN =
            arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, value, value);
        Value top =
            arith::ConstantIntOp::create(b, key, llvm::maxIntN(key.getWidth()));
        Value ordered =
            flipNegative(b, arith::BitcastOp::create(b, key, value));
        return arith::SelectOp::create(b, isNaN, top, ordered);
      });
}

Value decode(LocBuilder &b, Value tensor, Type elementType) {
  RankedTensorType type = getTensorType(tensor);
  if (type.getElementType() == elementType)
    return tensor;
  return createMap(b, type.clone(elementType), {tensor},
                   [&](LocBuilder &b, ValueRange in) {
                     Value value = arith::BitcastOp::create(
                         b, getWideFloat(elementType), flipNegative(b, in[0]));
                     return convertFloat(b, value, elementType);
                   });
}

SmallVector<Value> legalize(LocBuilder &b, AllReduceOp op, int64_t) {
  auto inputs = llvm::map_to_vector(op.getInputs(), [&](Value input) {
    return encode(b, input, op.getCombiner());
  });
  auto reduce =
      AllReduceOp::create(b, ValueRange(inputs).getTypes(), op.getCombiner(),
                          inputs, op.getAxis(), op.getWire());
  return llvm::map_to_vector(reduce.getResults(), [&](Value result) {
    return decode(b, result, getElementTypeOrSelf(op.getOperand(0)));
  });
}

SmallVector<Value> legalize(LocBuilder &b, AllGatherOp op, int64_t ranks) {
  SmallVector<int64_t> shape(getShape(op.getInput()));
  shape[op.getDim()] =
      std::min<int64_t>(op.getChunk(), getShape(op)[op.getDim()]);
  Value piece = createPad(b, op.getInput(), shape);
  shape.insert(shape.begin(), 1);
  piece = createView(b, piece, shape);
  Value pieces = AllGatherOp::create(b, withPieces(piece, ranks), piece,
                                     op.getAxis(), 0, 1, op.getWire());
  return {join(b, pieces, op.getDim(), getShape(op))};
}

SmallVector<Value> legalize(LocBuilder &b, ReduceScatterOp op, int64_t ranks) {
  Value pieces = cut(b, encode(b, op.getInput(), op.getCombiner()), op.getDim(),
                     op.getChunk(), ranks);
  Value piece =
      ReduceScatterOp::create(b, withPieces(pieces, 1), op.getCombiner(),
                              pieces, op.getAxis(), 0, 1, op.getWire());
  return {decode(b, join(b, piece, op.getDim(), getShape(op)),
                 op.getType().getElementType())};
}

SmallVector<Value> legalize(LocBuilder &b, AllToAllOp op, int64_t ranks) {
  unsigned dim = op.getGatherDim();
  Value pieces = op.getInput();
  bool isStacked = dim == op.getSliceDim();
  if (!isStacked)
    pieces =
        cut(b,
            padDim(b, pieces, dim,
                   std::min<int64_t>(op.getGatherChunk(), getShape(op)[dim])),
            op.getSliceDim(), op.getSliceChunk(), ranks);
  pieces = AllToAllOp::create(b, pieces.getType(), pieces, op.getAxis(), 0, 1,
                              0, 1, op.getWire());
  return {isStacked ? pieces : join(b, pieces, dim, getShape(op))};
}

struct LegalizeCollectives
    : impl::LegalizeCollectivesBase<LegalizeCollectives> {
  void runOnOperation() override {
    Mesh mesh = Mesh::of(getOperation());
    getOperation().walk([&](Operation *op) {
      TypeSwitch<Operation *>(op)
          .Case<AllReduceOp, AllGatherOp, ReduceScatterOp, AllToAllOp>(
              [&](auto collective) {
                LocBuilder b(op->getLoc(), op);
                op->replaceAllUsesWith(legalize(
                    b, collective, mesh.getSize(collective.getAxis())));
                op->erase();
              });
    });
  }
};

} // namespace
} // namespace mlir::fp8
