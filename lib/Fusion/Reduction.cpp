//===- Reduction.cpp - The sizes and direction of a reduction -------------===//

#include "Fusion/Reduction.h"

namespace mlir::fp8 {

int64_t getReducedCount(linalg::GenericOp op) {
  int64_t count = 1;
  for (auto [extent, type] :
       llvm::zip(op.getStaticLoopRanges(), op.getIteratorTypesArray()))
    if (linalg::isReductionIterator(type))
      count *= extent;
  return count;
}

bool foldsAcrossLanes(linalg::GenericOp op) {
  if (!matchFold(op) || getReducedCount(op) < kFewestLanes)
    return false;
  OpOperand *largest = nullptr;
  for (OpOperand *input : op.getDpsInputOperands())
    if (!op.isScalar(input) && (!largest || getNumElements(input->get()) >
                                                getNumElements(largest->get())))
      largest = input;
  if (!largest || getNumElements(op.getResult(0)) == 1)
    return true;

  SmallVector<unsigned> reduced;
  op.getReductionDims(reduced);
  for (auto [index, extent] :
       llvm::reverse(llvm::zip(op.getMatchingIndexingMap(largest).getResults(),
                               getShape(largest->get()))))
    if (extent > 1)
      return llvm::any_of(
          reduced, [&](unsigned loop) { return index.isFunctionOfDim(loop); });
  return true;
}

bool isThinProduct(linalg::GenericOp op) {
  if (!foldsAcrossLanes(op))
    return false;
  auto product = matchFold(op)->term.getDefiningOp<arith::MulFOp>();
  ArrayRef<int64_t> shape = getShape(op.getResult(0));
  return product &&
         bitEnumContainsAll(product.getFastmath(),
                            arith::FastMathFlags::contract) &&
         shape.size() == 2 && shape[0] <= kFewTokens;
}

} // namespace mlir::fp8
