//===- SinkTransposes.cpp - Transposes codes rather than wide matrices ----===//
//
// A weight stored as [in, out], like GPT-2's, reaches its layer through a
// transpose, and its gradient leaves through one. Left there, they would make
// each amax, and the optimizer, read memory by columns.
//
//===----------------------------------------------------------------------===//

#include "fp8/Dialect/Analysis.h"
#include "fp8/Dialect/Builders.h"
#include "fp8/Passes.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_SINKTRANSPOSES
#include "fp8/Passes.h.inc"

namespace {

/// The matrix of which `tensor` is the transpose, if any.
Value findTransposed(Value tensor) {
  auto op = tensor.getDefiningOp<linalg::LinalgOp>();
  if (!op || op->getNumOperands() != 2 || op.getNumDpsInputs() != 1 ||
      op.getNumLoops() != 2)
    return {};
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  bool copies = op.getBlock()->getTerminator()->getOperand(0) ==
                op.getRegionInputArgs().front();
  return copies && maps[0].isPermutation() && maps[1].isPermutation() &&
                 maps[0] != maps[1]
             ? op->getOperand(0)
             : nullptr;
}

Value flip(LocBuilder &b, Value matrix) {
  return matrix ? createTranspose(b, matrix, {1, 0}) : nullptr;
}

DenseI64ArrayAttr flip(LocBuilder &b, DenseI64ArrayAttr block) {
  return block ? b.getDenseI64ArrayAttr({block[1], block[0]}) : nullptr;
}

/// The transpose of `op`'s result, from `source`: that of its first operand.
Value applyToSource(LocBuilder &b, Operation *op, Value source) {
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](AmaxOp amax) {
        return AmaxOp::create(b, source, flip(b, amax.getBlockAttr()),
                              amax.getSide());
      })
      .Case([&](CastOp cast) {
        return CastOp::create(
            b, getElementTypeOrSelf(cast),
            {source, flip(b, cast.getScales()), flip(b, cast.getBlockAttr()),
             flip(b, cast.getZeroPoints()), cast.getFormatAttr()});
      })
      .Case([&](BarrierOp) { return BarrierOp::create(b, source); })
      .Default(Value());
}

/// gᵀ·x, transposed, is xᵀ·g.
Value swapOperands(Value product, Type type) {
  auto op = product.getDefiningOp<ScaledMatmulOp>();
  if (!op || op.getProduct() != Product::WeightGrad || !op->hasOneUse() ||
      op.getFormat())
    return {};
  LocBuilder b(op.getLoc(), op);
  return ScaledMatmulOp::create(b, type, op.getLayer(), Product::WeightGrad,
                                op.getScaledRhs(), op.getScaledLhs(),
                                op.getBias());
}

void sink(Operation *op) {
  if (op->getNumOperands() == 0 || op->getNumResults() != 1)
    return;
  LocBuilder b(op->getLoc(), op);
  Value result = op->getResult(0), replacement;
  if (Value product = findTransposed(result))
    replacement = swapOperands(product, result.getType());
  else if (Value source = findTransposed(op->getOperand(0)))
    replacement = flip(b, applyToSource(b, op, source));
  if (replacement)
    result.replaceAllUsesWith(replacement);
}

struct SinkTransposes : impl::SinkTransposesBase<SinkTransposes> {
  void runOnOperation() override {
    for (auto func : getOperation().getOps<func::FuncOp>()) {
      for (Operation &op : func.front())
        sink(&op);
      eraseDeadOps(func);
    }
  }
};

} // namespace
} // namespace mlir::fp8
