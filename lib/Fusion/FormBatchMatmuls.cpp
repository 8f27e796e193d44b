//===- FormBatchMatmuls.cpp - Contractions as the library's products ------===//
//
// A loop of a contraction is of one of four kinds, by the tensors that it
// indexes. Each tensor is transposed so that loops of a kind are together, and
// viewed as three dimensions.
//
//===----------------------------------------------------------------------===//

#include "fp8/Dialect/Analysis.h"
#include "fp8/Dialect/Builders.h"
#include "fp8/Passes.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::fp8 {
#define GEN_PASS_DEF_FORMBATCHMATMULS
#include "fp8/Passes.h.inc"

namespace {

/// With fewer rows, columns or terms, the copies would cost more than the
/// library saves.
constexpr int64_t kLeastExtent = 16;

using Loops = SmallVector<AffineExpr>;

struct Contraction {
  OpOperand *lhs, *rhs, *result;
  Loops batch, rows, columns, terms;
};

AffineMap getMap(OpOperand *operand) {
  return cast<linalg::LinalgOp>(operand->getOwner())
      .getMatchingIndexingMap(operand);
}

bool isIndexedBy(OpOperand *operand, AffineExpr loop) {
  return llvm::is_contained(getMap(operand).getResults(), loop);
}

/// Whether each dimension has a loop of its own, or a single element.
bool isPlain(OpOperand *operand) {
  auto type = dyn_cast<RankedTensorType>(operand->get().getType());
  if (!type || type.getNumElements() == 0 ||
      !isa<Float32Type, BFloat16Type, Float16Type>(type.getElementType()))
    return false;
  ArrayRef<AffineExpr> indices = getMap(operand).getResults();
  return llvm::all_of_zip(
      indices, type.getShape(), [&](AffineExpr index, int64_t extent) {
        return extent == 1 ||
               (isa<AffineDimExpr>(index) && llvm::count(indices, index) == 1);
      });
}

/// The loops of more than one iteration that index `operand`, in its order.
Loops getLoops(OpOperand *operand) {
  Loops loops;
  for (auto [index, extent] :
       llvm::zip(getMap(operand).getResults(), getShape(operand->get())))
    if (extent > 1)
      loops.push_back(index);
  return loops;
}

std::optional<Contraction> matchContraction(linalg::LinalgOp op) {
  if (!isContraction(op) || op.hasIndexSemantics() ||
      !llvm::all_of(llvm::make_pointer_range(op->getOpOperands()), isPlain))
    return std::nullopt;
  Contraction form{op.getDpsInputOperand(0), op.getDpsInputOperand(1),
                   op.getDpsInitOperand(0)};
  Loops kept = getLoops(form.result);
  // The result needs no transposing if its last loop is a column.
  if (!kept.empty() && !isIndexedBy(form.rhs, kept.back()))
    std::swap(form.lhs, form.rhs);

  for (AffineExpr loop : kept) {
    bool isLeft = isIndexedBy(form.lhs, loop);
    bool isRight = isIndexedBy(form.rhs, loop);
    if (!isLeft && !isRight)
      return std::nullopt;
    (!isRight ? form.rows : isLeft ? form.batch : form.columns).push_back(loop);
  }
  for (OpOperand *operand : {form.lhs, form.rhs})
    for (AffineExpr loop : getLoops(operand)) {
      if (llvm::is_contained(kept, loop))
        continue;
      if (!isIndexedBy(form.lhs, loop) || !isIndexedBy(form.rhs, loop))
        return std::nullopt;
      if (operand == form.lhs)
        form.terms.push_back(loop);
    }
  return form;
}

/// How `operand` becomes three dimensions, one for each kind of loop.
struct Stacking {
  Stacking(OpOperand *operand, std::array<ArrayRef<AffineExpr>, 3> kinds) {
    ArrayRef<int64_t> extents = getShape(operand->get());
    for (auto [dim, extent] : llvm::enumerate(extents))
      if (extent == 1)
        permutation.push_back(dim);
    for (ArrayRef<AffineExpr> loops : kinds) {
      shape.push_back(1);
      for (AffineExpr loop : loops) {
        permutation.push_back(*getMap(operand).getResultPosition(loop));
        shape.back() *= extents[permutation.back()];
      }
    }
  }

  SmallVector<int64_t> permutation, shape;
};

void formBatchMatmul(linalg::LinalgOp op, const Contraction &form) {
  Stacking lhs(form.lhs, {form.batch, form.rows, form.terms});
  Stacking rhs(form.rhs, {form.batch, form.columns, form.terms});
  Stacking result(form.result, {form.batch, form.rows, form.columns});
  if (std::min({lhs.shape[1], rhs.shape[1], lhs.shape[2]}) < kLeastExtent)
    return;

  LocBuilder b(op.getLoc(), op);
  Value init = form.result->get();
  Type left = getElementTypeOrSelf(form.lhs->get());
  Type element =
      left == getElementTypeOrSelf(form.rhs->get()) ? left : b.getF32Type();
  auto stack = [&](OpOperand *operand, const Stacking &stacking) {
    Value tensor = convertElements(b, operand->get(), element);
    return createView(b, createTranspose(b, tensor, stacking.permutation),
                      stacking.shape);
  };
  Value lhsStack = stack(form.lhs, lhs), rhsStack = stack(form.rhs, rhs);

  // An initial value is added before the one rounding.
  bool isFinal = isZeros(init) && getElementTypeOrSelf(init) == element;
  Value sums = BatchMatmulOp::create(
      b,
      RankedTensorType::get(result.shape, isFinal ? element : b.getF32Type()),
      lhsStack, rhsStack);
  sums =
      createView(b, sums, applyPermutation(getShape(init), result.permutation));
  sums = createTranspose(b, sums, invertPermutationVector(result.permutation));
  if (!isZeros(init))
    sums = createMap(b, getTensorType(sums), {sums, init},
                     [](LocBuilder &b, ValueRange in) {
                       return arith::AddFOp::create(
                           b, in[0], convertFloat(b, in[1], b.getF32Type()));
                     });
  op->getResult(0).replaceAllUsesWith(
      convertElements(b, sums, getElementTypeOrSelf(init)));
  op.erase();
}

struct FormBatchMatmuls : impl::FormBatchMatmulsBase<FormBatchMatmuls> {
  void runOnOperation() override {
    getOperation().walk([](linalg::LinalgOp op) {
      if (std::optional<Contraction> form = matchContraction(op))
        formBatchMatmul(op, *form);
    });
  }
};

} // namespace
} // namespace mlir::fp8
