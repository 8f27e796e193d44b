//===- ShardingRule.cpp - Rules in general, and those of upstream's ops ---===//

#include "fp8/Dialect/Analysis.h"

namespace mlir::fp8 {

ShardingRule ShardingRule::replicated(Operation *op) {
  auto getWholeDims = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return Dims(tensor ? tensor.getRank() : 0);
  };
  ShardingRule rule;
  for (Type type : op->getOperandTypes())
    rule.operands.push_back(getWholeDims(type));
  for (Type type : op->getResultTypes())
    rule.results.push_back(getWholeDims(type));
  return rule;
}

ShardingRule ShardingRule::elementwise(Operation *op) {
  ShardingRule rule = replicated(op);
  for (int64_t extent :
       getShape(op->getNumOperands() ? op->getOperand(0) : op->getResult(0)))
    rule.addFactor(extent);
  for (Dims &dims : llvm::concat<Dims>(rule.operands, rule.results))
    for (auto [index, dim] : llvm::enumerate(dims))
      dim.factor = index;
  return rule;
}

int ShardingRule::addFactor(int64_t size, std::optional<Combiner> combiner) {
  factors.push_back({size, combiner});
  return factors.size() - 1;
}

ShardingRule::Dims getScaleDims(const ShardingRule::Dims &data,
                                ArrayRef<int64_t> block) {
  ShardingRule::Dims scales(data.size());
  for (auto [dim, size] : llvm::enumerate(block))
    if (size != kWholeDim)
      scales[dim] = {data[dim].factor, size};
  return scales;
}

namespace {

/// How ranks would combine their parts of a reduction.
std::optional<Combiner> getCombiner(linalg::LinalgOp op) {
  using Kind = arith::AtomicRMWKind;
  std::optional<Fold> fold = matchFold(op);
  if (!fold || !isCombinable(fold->term.getType()))
    return std::nullopt;
  if (fold->kind == Kind::maximumf || fold->kind == Kind::maxs)
    return Combiner::Max;
  if (fold->kind == Kind::addf || fold->kind == Kind::addi)
    return Combiner::Sum;
  return std::nullopt;
}

/// Whether the body only adds, subtracts and negates what it reads.
bool isLinear(linalg::LinalgOp op) {
  auto isLocalValue = [&](Value value) {
    return value.getParentBlock() == op.getBlock();
  };
  return op.getNumReductionLoops() == 0 &&
         llvm::all_of(*op.getBlock(), [&](Operation &inner) {
           return isa<arith::AddFOp, arith::SubFOp, arith::NegFOp,
                      linalg::YieldOp>(inner) &&
                  llvm::all_of(inner.getOperands(), isLocalValue);
         });
}

/// The indexing maps are the rule, with a factor for each loop that they only
/// use bare, and at most once in a map.
ShardingRule getLinalgRule(linalg::LinalgOp op) {
  llvm::SmallBitVector isEntangled(op.getNumLoops());
  for (AffineMap map : op.getIndexingMapsArray())
    for (AffineExpr expr : map.getResults())
      if (!isa<AffineDimExpr>(expr) || llvm::count(map.getResults(), expr) > 1)
        for (unsigned loop : llvm::seq(op.getNumLoops()))
          if (expr.isFunctionOfDim(loop))
            isEntangled.set(loop);

  ShardingRule rule = ShardingRule::replicated(op);
  std::optional<Combiner> combiner = getCombiner(op);
  for (int64_t extent : op.getStaticLoopRanges())
    rule.addFactor(extent, combiner);
  for (auto index : op.getBlock()->getOps<linalg::IndexOp>())
    rule.factors[index.getDim()].isPositional = true;
  for (auto [dims, map] : llvm::zip(rule.operands, op.getIndexingMapsArray()))
    for (auto [dim, expr] : llvm::zip(dims, map.getResults()))
      if (auto loop = dyn_cast<AffineDimExpr>(expr))
        if (!isEntangled[loop.getPosition()])
          dim.factor = loop.getPosition();
  rule.results.assign(rule.operands.begin() + op.getNumDpsInputs(),
                      rule.operands.end());
  rule.isLinear = isLinear(op);
  if (combiner == Combiner::Sum && !isZeros(op.getDpsInits()[0]))
    rule.addend = op.getNumDpsInputs();
  return rule;
}

template <typename Op>
ShardingRule getReshapeRule(Op op) {
  constexpr bool kExpands = std::is_same_v<Op, tensor::ExpandShapeOp>;
  ShardingRule rule = ShardingRule::replicated(op);
  rule.isLinear = true;
  if (op.getSrcType().getNumElements() == 0)
    return rule;
  ShardingRule::Dims &flat = kExpands ? rule.operands[0] : rule.results[0];
  ShardingRule::Dims &nested = kExpands ? rule.results[0] : rule.operands[0];
  ArrayRef<int64_t> shape = getShape(kExpands ? op.getResult() : op.getSrc());
  for (auto [dim, group] : llvm::enumerate(op.getReassociationIndices())) {
    int factor = flat[dim].factor = rule.addFactor(1);
    for (int64_t inner : llvm::reverse(group)) {
      nested[inner] = {factor, rule.factors[factor].size};
      rule.factors[factor].size *= shape[inner];
    }
  }
  return rule;
}

/// A dimension has a factor if the slice takes a run of it.
ShardingRule getSliceRule(tensor::ExtractSliceOp op) {
  ShardingRule rule = ShardingRule::replicated(op);
  llvm::SmallBitVector dropped = op.getDroppedDims();
  ShardingRule::Dim *result = rule.results[0].begin();
  for (auto [dim, extent] : llvm::enumerate(getShape(op.getSource()))) {
    if (dropped[dim])
      continue;
    if (op.getStaticStrides()[dim] == 1) {
      result->factor = rule.operands[0][dim].factor = rule.addFactor(extent);
      if (int64_t size = op.getStaticSizes()[dim]; size != extent)
        result->window = {op.getStaticOffsets()[dim], size};
    }
    ++result;
  }
  return rule;
}

/// For pads and concatenations: a dimension carries a split if all the op's
/// tensors agree on its extent.
ShardingRule getResizeRule(Operation *op) {
  ShardingRule rule = ShardingRule::replicated(op);
  ArrayRef<int64_t> shape = getShape(op->getResult(0));
  for (auto [dim, extent] : llvm::enumerate(shape)) {
    if (!llvm::all_of(op->getOperands(), [&](Value operand) {
          return isa<TensorType>(operand.getType()) &&
                 getShape(operand)[dim] == extent;
        }))
      continue;
    int factor = rule.results[0][dim].factor = rule.addFactor(extent);
    for (ShardingRule::Dims &dims : rule.operands)
      dims[dim].factor = factor;
  }
  return rule;
}

/// The operands are windows on the joined dimension, as slices would be.
ShardingRule getConcatRule(tensor::ConcatOp op) {
  ShardingRule rule = getResizeRule(op);
  unsigned dim = op.getDim();
  if (op.getInputs().size() == 1 ||
      llvm::any_of(op.getInputs(),
                   [&](Value part) { return getShape(part)[dim] == 0; }))
    return rule;
  int factor = rule.results[0][dim].factor = rule.addFactor(getShape(op)[dim]);
  Interval window{0, 0};
  for (auto [part, dims] : llvm::zip(op.getInputs(), rule.operands)) {
    window = {window.begin + window.size, getShape(part)[dim]};
    dims[dim] = {factor, 1, window};
  }
  return rule;
}

template <typename Op, auto GetRule>
struct Model : ShardableOpInterface::ExternalModel<Model<Op, GetRule>, Op> {
  ShardingRule getShardingRule(Operation *op) const {
    return GetRule(cast<Op>(op));
  }
};

template <typename Op, auto GetRule>
void attach(MLIRContext *context) {
  Op::template attachInterface<Model<Op, GetRule>>(*context);
}

} // namespace

std::optional<ShardingRule> getShardingRule(Operation *op) {
  if (auto shardable = dyn_cast<ShardableOpInterface>(op))
    return shardable.getShardingRule();
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return getLinalgRule(structured);
  return std::nullopt;
}

void registerUpstreamShardingRules(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, tensor::TensorDialect *) {
    using namespace tensor;
    attach<EmptyOp, ShardingRule::elementwise>(context);
    attach<ExpandShapeOp, getReshapeRule<ExpandShapeOp>>(context);
    attach<CollapseShapeOp, getReshapeRule<CollapseShapeOp>>(context);
    attach<ExtractSliceOp, getSliceRule>(context);
    attach<ConcatOp, getConcatRule>(context);
    attach<PadOp, getResizeRule>(context);
    attach<ExtractOp, ShardingRule::replicated>(context);
  });
  registry.addExtension(+[](MLIRContext *context, arith::ArithDialect *) {
    attach<arith::ConstantOp, ShardingRule::replicated>(context);
  });
}

} // namespace mlir::fp8
