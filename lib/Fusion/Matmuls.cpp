//===- Matmuls.cpp - Operands as matrices, and layouts of their scales ----===//

#include "Fusion/Matmuls.h"
#include "Dialect/Idioms.h"
#include "fp8/Dialect/Program.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <numeric>

namespace mlir::fp8 {
namespace {

Scaled withBlock(Scaled operand, ArrayRef<int64_t> block) {
  operand.block = DenseI64ArrayAttr::get(operand.data.getContext(), block);
  return operand;
}

/// `operand` with a scale for each element along `dims`.
Scaled repeatAlong(LocBuilder &b, const Scaled &operand,
                   ArrayRef<unsigned> dims) {
  SmallVector<int64_t> block(operand.block.asArrayRef()),
      repeats(block.size(), 1);
  for (unsigned dim : dims)
    std::swap(block[dim], repeats[dim]);
  SmallVector<int64_t> shape = getScaleShape(getShape(operand.data), block);
  auto repeat = [&](Value tensor) {
    if (getShape(tensor) == ArrayRef(shape))
      return tensor;
    Value repeated = createMap(
        b, getTensorType(tensor).clone(shape),
        accessScales({tensor, tensor, b.getDenseI64ArrayAttr(repeats)}),
        [](LocBuilder &, ValueRange in) { return in[0]; });
    repeated.getDefiningOp()->setAttr(attr::kRepeatsScales, b.getUnitAttr());
    return repeated;
  };
  return withBlock(mapParameters(operand, repeat), block);
}

/// The block along `dims` once they are one, if each block is a run of it, and
/// only the last is short.
std::optional<int64_t> mergeBlocks(const Scaled &operand,
                                   ArrayRef<unsigned> dims) {
  int64_t merged = kWholeDim, inner = 1;
  bool isRagged = false;
  for (unsigned dim : llvm::reverse(dims)) {
    int64_t extent = getShape(operand.data)[dim], size = operand.block[dim];
    if (merged != kWholeDim && extent > 1 && (size != 1 || isRagged))
      return std::nullopt;
    if (merged == kWholeDim && size != kWholeDim) {
      merged = size * inner;
      isRagged = extent % size != 0;
    }
    inner *= extent;
  }
  return merged;
}

/// A weight gradient sums over several sequences. Zeros fill up the last block
/// of each, so that all blocks are alike.
void padSequences(LocBuilder &b, Matrices &operands) {
  ArrayRef<int64_t> tokens = getShape(operands.lhs.data).drop_back();
  if (tokens.size() < 2 || computeProduct(tokens.drop_back()) < 2)
    return;
  unsigned dim = tokens.size() - 1;
  int64_t multiple = 1;
  for (const Scaled &operand : {operands.lhs, operands.rhs})
    if (operand.scales && operand.block[dim] != kWholeDim)
      multiple = std::lcm(multiple, operand.block[dim]);
  for (Scaled *operand : {&operands.lhs, &operands.rhs}) {
    SmallVector<int64_t> shape(getShape(operand->data));
    shape[dim] = llvm::divideCeilSigned(shape[dim], multiple) * multiple;
    operand->data = createPad(b, operand->data, shape);
    *operand = mapParameters(*operand, [&](Value tensor) {
      return createPad(b, tensor, getScaleShape(shape, operand->block));
    });
  }
}

Scaled toMatrix(LocBuilder &b, ScaledMatmulOp op, Scaled operand, bool isLhs) {
  unsigned rank = getShape(operand.data).size();
  SmallVector<unsigned> rowDims, depthDims;
  for (unsigned dim : llvm::seq(rank))
    (isContracted(op.getProduct(), isLhs, dim, rank) ? depthDims : rowDims)
        .push_back(dim);

  bool isEmpty = getNumElements(operand.data) == 0;
  if (operand.scales && (isEmpty || !mergeBlocks(operand, depthDims))) {
    if (!isEmpty)
      reportNote(op, "its blocks are no runs of the sum, so an operand is "
                     "widened to f32");
    operand = {createDequantize(b, operand, b.getF32Type())};
  }
  if (operand.scales && !mergeBlocks(operand, rowDims))
    operand = repeatAlong(b, operand, rowDims);

  Scaled matrix = mapTensors(operand, [&](Value tensor) {
    int64_t rows = 1, depth = 1;
    for (auto [dim, extent] : llvm::enumerate(getShape(tensor)))
      (llvm::is_contained(rowDims, dim) ? rows : depth) *= extent;
    if (llvm::is_contained(depthDims, rank - 1))
      return createView(b, tensor, {rows, depth});
    return createTranspose(b, createView(b, tensor, {depth, rows}), {1, 0});
  });
  if (!operand.scales)
    return matrix;
  return markWholeDims(withBlock(matrix, {*mergeBlocks(operand, rowDims),
                                          *mergeBlocks(operand, depthDims)}));
}

} // namespace

Matrices toMatrices(LocBuilder &b, ScaledMatmulOp op) {
  Matrices operands{markWholeDims(op.getScaledLhs()),
                    markWholeDims(op.getScaledRhs())};
  if (op.getProduct() == Product::WeightGrad)
    padSequences(b, operands);
  return {toMatrix(b, op, operands.lhs, /*isLhs=*/true),
          toMatrix(b, op, operands.rhs, /*isLhs=*/false)};
}

ScaledMatmulOp createProduct(LocBuilder &b, ScaledMatmulOp op,
                             const Matrices &matrices, Type elementType,
                             Value bias) {
  auto type = RankedTensorType::get(
      {getShape(matrices.lhs.data)[0], getShape(matrices.rhs.data)[0]},
      elementType);
  return ScaledMatmulOp::create(b, type, op.getLayer(), Product::Forward,
                                matrices.lhs, matrices.rhs, bias);
}

Scaled repeatForRows(LocBuilder &b, const Scaled &matrix) {
  return repeatAlong(b, matrix, {0});
}

Scaled layOutScales(LocBuilder &b, Scaled matrix, ScaleLayout layout) {
  matrix.layout = ScaleLayoutAttr::get(b.getContext(), layout);
  return mapParameters(matrix, [&](Value tensor) {
    int64_t groups = getShape(tensor)[1];
    SmallVector<int64_t> to =
        getLayoutShape(layout, getShape(tensor)[0], groups);
    switch (layout) {
    case ScaleLayout::Panels:
      tensor = createPad(b, tensor, {to[0] * 32, groups});
      return createTranspose(b, createView(b, tensor, {to[0], 32, groups}),
                             {0, 2, 1});
    case ScaleLayout::DepthMajor:
      return createTranspose(b, tensor, {1, 0});
    case ScaleLayout::PaddedRows:
      return createPad(b, tensor, to);
    case ScaleLayout::Tiles:
      tensor = createPad(b, tensor, {to[0] * 128, to[1] * 4});
      return createTranspose(b, createView(b, tensor, {to[0], 4, 32, to[1], 4}),
                             {0, 3, 2, 1, 4});
    }
    llvm_unreachable("all layouts are listed");
  });
}

} // namespace mlir::fp8
