//===- Scatter.cpp - Gradients of reads at computed places ----------------===//
//
// Each iteration's term is written out with the position that it was read from,
// and fp8.embedding_grad adds them up.
//
//===----------------------------------------------------------------------===//

#include "Autodiff/Scatter.h"
#include "Dialect/Idioms.h"
#include "mlir/Dialect/Affine/Utils.h"

namespace mlir::fp8 {
namespace {

bool variesWith(linalg::LinalgOp op, Value scalar, unsigned loop,
                DenseSet<Value> &seen) {
  if (scalar.getParentBlock() != op.getBlock() || !seen.insert(scalar).second)
    return false;
  if (auto argument = dyn_cast<BlockArgument>(scalar))
    return op.getMatchingIndexingMap(op.getMatchingOpOperand(argument))
        .isFunctionOfDim(loop);
  if (auto index = scalar.getDefiningOp<linalg::IndexOp>())
    return index.getDim() == loop;
  return llvm::any_of(scalar.getDefiningOp()->getOperands(),
                      [&](Value in) { return variesWith(op, in, loop, seen); });
}

/// How many of its tensor's last dimensions the last loops read whole.
unsigned countWholeDims(linalg::LinalgOp op, tensor::ExtractOp extract) {
  ValueRange indices = extract.getIndices();
  ArrayRef<int64_t> shape = getShape(extract.getTensor());
  SmallVector<int64_t> extents = op.getStaticLoopRanges();
  for (; !indices.empty() && !extents.empty(); extents.pop_back()) {
    Value last = indices.back();
    while (auto convert = last.getDefiningOp<arith::IndexCastOp>())
      last = convert.getIn();
    auto loop = last.getDefiningOp<linalg::IndexOp>();
    DenseSet<Value> seen;
    if (!loop || loop.getDim() != extents.size() - 1 ||
        extents.back() != shape[indices.size() - 1] ||
        llvm::any_of(indices.drop_back(), [&](Value index) {
          return variesWith(op, index, loop.getDim(), seen);
        }))
      break;
    indices = indices.drop_back();
  }
  return shape.size() - indices.size();
}

/// Indices are clamped as they were in the forward pass. The last `numWhole`
/// dimensions need no index, and make up a row.
Value scatter(linalg::LinalgOp op, Tape &tape, Value tensor, Type wide,
              unsigned numWhole, TermFn getTerm,
              function_ref<SmallVector<Value>(Replay &)> getIndices) {
  LocBuilder &b = tape.getBuilder();
  ArrayRef<int64_t> shape = getShape(tensor);
  if (getNumElements(tensor) == 0)
    return createFill(b, shape, b.getZeroAttr(wide));
  auto loops = llvm::to_vector(llvm::seq(op.getNumLoops()));
  Replay terms(op, tape), places(op, tape, loops.size() - numWhole);
  Value rows = terms.finish(getTerm(terms).to(wide).value, loops);

  LocBuilder &inner = places.getBuilder();
  Value place = createIndex(inner, 0);
  for (auto [index, extent] : llvm::zip(getIndices(places), shape)) {
    Value safe =
        arith::MinUIOp::create(inner, index, createIndex(inner, extent - 1));
    place = arith::AddIOp::create(
        inner, arith::MulIOp::create(inner, place, createIndex(inner, extent)),
        safe);
  }
  Value ids = places.finish(
      arith::IndexCastOp::create(inner, inner.getI64Type(), place),
      ArrayRef(loops).drop_back(numWhole));

  int64_t columns = ShapedType::getNumElements(shape.take_back(numWhole));
  SmallVector<int64_t> rowShape(getShape(ids));
  rowShape.push_back(columns);
  auto type =
      RankedTensorType::get({getNumElements(tensor) / columns, columns}, wide);
  Value table = EmbeddingGradOp::create(b, type, /*layer=*/"",
                                        createReshape(b, rows, rowShape), ids);
  return createReshape(b, table, shape);
}

} // namespace

Value scatterToOperand(OpOperand &operand, Tape &tape, Type wide,
                       TermFn getTerm) {
  auto op = cast<linalg::LinalgOp>(operand.getOwner());
  auto getIndices = [&](Replay &body) {
    LocBuilder &b = body.getBuilder();
    return SmallVector<Value>(*affine::expandAffineMap(
        b, b.getLoc(), op.getMatchingIndexingMap(&operand),
        createIndices(b, op.getNumLoops())));
  };
  return scatter(op, tape, operand.get(), wide, /*numWhole=*/0, getTerm,
                 getIndices);
}

Value scatterToExtracted(tensor::ExtractOp extract, Tape &tape, Type wide,
                         TermFn getTerm) {
  auto op = cast<linalg::LinalgOp>(extract->getParentOp());
  unsigned numWhole = countWholeDims(op, extract);
  auto getIndices = [&](Replay &body) {
    SmallVector<Value> indices;
    for (Value index : extract.getIndices().drop_back(numWhole))
      indices.push_back(body.replay(index));
    return indices;
  };
  return scatter(op, tape, extract.getTensor(), wide, numWhole, getTerm,
                 getIndices);
}

} // namespace mlir::fp8
