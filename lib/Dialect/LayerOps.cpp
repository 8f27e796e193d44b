//===- LayerOps.cpp - Linear layers, plain and quantized ------------------===//

#include "fp8/Dialect/Analysis.h"

namespace mlir::fp8 {

bool isContracted(Product product, bool isLhs, unsigned dim, unsigned rank) {
  bool isLast = dim + 1 == rank;
  if (product == Product::WeightGrad)
    return !isLast;
  return isLhs || product == Product::Forward ? isLast : !isLast;
}

namespace {

/// The extents of an operand that a product sums over, or those that it keeps.
SmallVector<int64_t> getExtents(ProductOpInterface op, bool isLhs,
                                bool contracted) {
  ArrayRef<int64_t> shape = getShape(isLhs ? op.getLhs() : op.getRhs());
  SmallVector<int64_t> extents;
  for (auto [dim, extent] : llvm::enumerate(shape))
    if (isContracted(op.getProduct(), isLhs, dim, shape.size()) == contracted)
      extents.push_back(extent);
  return extents;
}

LogicalResult verifyProduct(ProductOpInterface op) {
  RankedTensorType lhs = getTensorType(op.getLhs());
  RankedTensorType rhs = getTensorType(op.getRhs());
  RankedTensorType result = getTensorType(op->getResult(0));
  int64_t rhsRank = op.getProduct() == Product::WeightGrad ? lhs.getRank() : 2;
  if (lhs.getRank() == 0 || rhs.getRank() != rhsRank ||
      getExtents(op, true, true) != getExtents(op, false, true)) // C1
    return op->emitOpError() << "cannot multiply " << lhs << " by " << rhs;

  SmallVector<int64_t> shape = getExtents(op, true, false);
  shape.append(getExtents(op, false, false));
  if (result.getShape() != ArrayRef(shape)) // C1
    return op->emitOpError()
           << "gives " << result.clone(shape) << ", not " << result;

  if (Value bias = op.getBias()) { // C2
    if (op.getProduct() != Product::Forward)
      return op->emitOpError("takes a bias only in the forward product");
    if (bias.getType() != result.clone(shape.back()))
      return op->emitOpError()
             << "needs a bias of " << result.clone(shape.back()) << ", not "
             << bias.getType();
  }
  return success();
}

/// The rule for `lhs`, `rhs` and `bias`, in that order.
ShardingRule getProductRule(ProductOpInterface op) {
  ShardingRule rule;
  ShardingRule::Dims &result = rule.results.emplace_back();
  for (int64_t extent : getExtents(op, true, true))
    rule.addFactor(extent, Combiner::Sum);

  for (bool isLhs : {true, false}) {
    ArrayRef<int64_t> shape = getShape(isLhs ? op.getLhs() : op.getRhs());
    ShardingRule::Dims &dims = rule.operands.emplace_back();
    int nextContracted = 0;
    for (auto [dim, extent] : llvm::enumerate(shape)) {
      if (isContracted(op.getProduct(), isLhs, dim, shape.size())) {
        dims.push_back({nextContracted++});
      } else {
        dims.push_back({rule.addFactor(extent)});
        result.push_back(dims.back());
      }
    }
  }
  if (op.getBias()) {
    rule.operands.push_back({result.back()});
    rule.addend = op->getNumOperands() - 1;
  }
  if (op.getProduct() != Product::WeightGrad)
    rule.leader = op.getRhsMutable().getOperandNumber();
  return rule;
}

LogicalResult dropZeroBias(ProductOpInterface op, PatternRewriter &rewriter) {
  if (!op.getBias() || !isZeros(op.getBias()))
    return failure();
  rewriter.modifyOpInPlace(op, [&] { op.getBiasMutable().clear(); });
  return success();
}

} // namespace

LogicalResult LinearOp::verify() { return verifyProduct(*this); }

ShardingRule LinearOp::getShardingRule() { return getProductRule(*this); }

LogicalResult LinearOp::canonicalize(LinearOp op, PatternRewriter &rewriter) {
  return dropZeroBias(op, rewriter);
}

LogicalResult ScaledMatmulOp::verify() {
  return success(succeeded(verifyProduct(*this)) &&
                 succeeded(verifyFormat(*this, getRhs(), getFormatAttr())) &&
                 succeeded(verifyScales(*this, getScaledLhs())) && // C3
                 succeeded(verifyScales(*this, getScaledRhs())));
}

ShardingRule ScaledMatmulOp::getShardingRule() {
  if (getLhsLayout() || getRhsLayout())
    return ShardingRule::replicated(*this);
  ShardingRule rule = getProductRule(*this);
  rule.factors.back().granule = getGranule().value_or(1);
  // Scales follow their data; inserting from the back keeps positions valid.
  if (getRhsScales())
    rule.operands.insert(rule.operands.begin() + 2, getZeroPoints() ? 2 : 1,
                         getScaleDims(rule.operands[1], *getRhsBlock()));
  if (getLhsScales())
    rule.operands.insert(rule.operands.begin() + 1,
                         getScaleDims(rule.operands[0], *getLhsBlock()));
  return rule;
}

LogicalResult ScaledMatmulOp::canonicalize(ScaledMatmulOp op,
                                           PatternRewriter &rewriter) {
  return dropZeroBias(op, rewriter);
}

} // namespace mlir::fp8
