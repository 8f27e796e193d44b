//===- TransformerOps.cpp - The layers beside linear ones -----------------===//

#include "fp8/Dialect/Ops.h"

namespace mlir::fp8 {

LogicalResult EmbeddingOp::verify() {
  if (getShape(getTable()).size() != 2) // C1
    return emitOpError() << "needs a matrix as its table, not "
                         << getTable().getType();
  SmallVector<int64_t> shape(getShape(getIds()));
  shape.push_back(getShape(getTable()).back());
  if (getShape(getResult()) != ArrayRef(shape)) // C2
    return emitOpError() << "gives " << getType().clone(shape) << ", not "
                         << getType();
  return success();
}

ShardingRule EmbeddingOp::getShardingRule() {
  ShardingRule rule;
  ShardingRule::Dims &result = rule.results.emplace_back();
  for (int64_t extent : getShape(getResult()))
    result.push_back({rule.addFactor(extent)});
  int rows = rule.addFactor(getShape(getTable()).front(), Combiner::Sum);
  rule.factors[rows].isPositional = true;
  rule.operands = {{{rows}, result.back()}, {result.begin(), result.end() - 1}};
  rule.leader = getTableMutable().getOperandNumber();
  return rule;
}

static LogicalResult verifyMask(AttentionOp op) {
  ArrayRef<int64_t> query = getShape(op.getQuery());
  ArrayRef<int64_t> mask = getShape(op.getMask());
  SmallVector<int64_t> scores{query[op.kBatch], query[op.kHeads],
                              query[op.kTokens],
                              getShape(op.getKey())[op.kTokens]};
  auto fits = [](int64_t has, int64_t full) { return has == full || has == 1; };
  if (!llvm::all_of_zip(mask, scores, fits) || mask.back() != scores.back())
    return op.emitOpError() << "needs a mask of [" << ArrayRef(scores)
                            << "], of which any but the last may be 1, not "
                            << op.getMask().getType();
  return success();
}

LogicalResult AttentionOp::verify() {
  ArrayRef<int64_t> query = getShape(getQuery()), key = getShape(getKey());
  ArrayRef<int64_t> value = getShape(getValue());
  if (query.size() != 4 || key.size() != 4 || value.size() != 4 ||
      key[kBatch] != query[kBatch] || key[kDepth] != query[kDepth] ||
      value.drop_back() != key.drop_back() || key[kTokens] == 0 ||
      key[kDepth] == 0) // C1
    return emitOpError() << "cannot attend from " << getQuery().getType()
                         << " to " << getKey().getType() << " and "
                         << getValue().getType();
  SmallVector<int64_t> shape(query);
  shape[kDepth] = value[kDepth];
  if (getShape(getResult()) != ArrayRef(shape)) // C1
    return emitOpError() << "gives " << getType().clone(shape) << ", not "
                         << getType();
  if (key[kHeads] == 0 ? query[kHeads] != 0
                       : query[kHeads] % key[kHeads] != 0) // C2
    return emitOpError() << "cannot share " << key[kHeads]
                         << " key heads among " << query[kHeads] << " heads";
  if (!getCausal() && (getPosition() || getWindow())) // C3
    return emitOpError("takes a position or a window only if it is causal");
  return getMask() ? verifyMask(*this) : success(); // C1
}

/// Heads move with their key head, unless there is only one, which every rank
/// then holds. A mask's dimension of one element is likewise shared.
ShardingRule AttentionOp::getShardingRule() {
  ShardingRule rule = ShardingRule::replicated(*this);
  ArrayRef<int64_t> query = getShape(getQuery());
  int batch = rule.addFactor(query[kBatch]);
  int heads = rule.addFactor(query[kHeads]);
  int64_t keyHeads = getShape(getKey())[kHeads];

  rule.operands[0] = rule.results[0] = {{batch}, {}, {heads}, {}};
  for (unsigned index : {1, 2}) {
    rule.operands[index][kBatch] = {batch};
    if (keyHeads != 1 && query[kHeads] != 0)
      rule.operands[index][kHeads] = {heads, query[kHeads] / keyHeads};
  }
  if (getMask())
    for (auto [dim, factor] : llvm::enumerate(std::array{batch, heads}))
      if (getShape(getMask())[dim] != 1)
        rule.operands[3][dim] = {factor};
  return rule;
}

LogicalResult OverwriteOp::verify() {
  SmallVector<int64_t> whole(getShape(getInput()));
  ArrayRef<int64_t> update = getShape(getUpdate());
  bool hasDim = getDim() < whole.size() && update.size() == whole.size();
  if (hasDim)
    whole[getDim()] = std::min(whole[getDim()], update[getDim()]);
  if (!hasDim || update != ArrayRef(whole)) // C1
    return emitOpError() << "cannot write " << getUpdate().getType() << " into "
                         << getInput().getType() << " along dimension "
                         << getDimAttr().getInt();
  return success();
}

ShardingRule OverwriteOp::getShardingRule() {
  ShardingRule rule = ShardingRule::elementwise(*this);
  rule.operands[0][getDim()] = rule.operands[1][getDim()] =
      rule.results[0][getDim()] = {};
  return rule;
}

ShardingRule DetachOp::getShardingRule() {
  return ShardingRule::elementwise(*this);
}

} // namespace mlir::fp8
