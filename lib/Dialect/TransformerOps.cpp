//===- TransformerOps.cpp - The layers beside linear ones -----------------===//

#include "fp8/Dialect/Ops.h"

namespace mlir::fp8 {

static LogicalResult verifyLookup(Operation *op, Value table, Value ids,
                                  Value rows, StringRef verb) {
  if (getShape(table).size() != 2) // C1
    return op->emitOpError()
           << "needs a matrix as its table, not " << table.getType();
  SmallVector<int64_t> shape(getShape(ids));
  shape.push_back(getShape(table).back());
  if (getShape(rows) != ArrayRef(shape)) // C2
    return op->emitOpError() << verb << " " << getTensorType(rows).clone(shape)
                             << ", not " << rows.getType();
  return success();
}

LogicalResult EmbeddingOp::verify() {
  return verifyLookup(*this, getTable(), getIds(), getResult(), "gives");
}

LogicalResult EmbeddingGradOp::verify() {
  return verifyLookup(*this, getResult(), getIds(), getRows(), "takes");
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

ShardingRule EmbeddingGradOp::getShardingRule() {
  ShardingRule rule;
  ShardingRule::Dims tokens;
  for (int64_t extent : getShape(getIds()))
    tokens.push_back({rule.addFactor(extent, Combiner::Sum)});
  int rows = rule.addFactor(getType().getDimSize(0));
  int columns = rule.addFactor(getType().getDimSize(1));
  rule.factors[rows].isPositional = true;
  rule.operands = {tokens, tokens};
  rule.operands[0].push_back({columns});
  rule.results = {{{rows}, {columns}}};
  return rule;
}

namespace {

constexpr unsigned kBatch = AttentionOp::kBatch, kTokens = AttentionOp::kTokens,
                   kHeads = AttentionOp::kHeads, kDepth = AttentionOp::kDepth;

template <typename Op>
LogicalResult verifyMask(Op op) {
  ArrayRef<int64_t> query = getShape(op.getQuery());
  ArrayRef<int64_t> mask = getShape(op.getMask());
  SmallVector<int64_t> scores{query[kBatch], query[kHeads], query[kTokens],
                              getShape(op.getKey())[kTokens]};
  auto fits = [](int64_t has, int64_t full) { return has == full || has == 1; };
  if (!llvm::all_of_zip(mask, scores, fits) || mask.back() != scores.back())
    return op.emitOpError() << "needs a mask of [" << ArrayRef(scores)
                            << "], of which any but the last may be 1, not "
                            << op.getMask().getType();
  return success();
}

/// `output` is attention's result, or its gradient.
template <typename Op>
LogicalResult verifyAttention(Op op, Value output, StringRef verb) {
  ArrayRef<int64_t> query = getShape(op.getQuery());
  ArrayRef<int64_t> key = getShape(op.getKey());
  ArrayRef<int64_t> value = getShape(op.getValue());
  if (query.size() != 4 || key.size() != 4 || value.size() != 4 ||
      key[kBatch] != query[kBatch] || key[kDepth] != query[kDepth] ||
      value.drop_back() != key.drop_back() || key[kTokens] == 0 ||
      key[kDepth] == 0) // C1
    return op.emitOpError()
           << "cannot attend from " << op.getQuery().getType() << " to "
           << op.getKey().getType() << " and " << op.getValue().getType();
  SmallVector<int64_t> shape(query);
  shape[kDepth] = value[kDepth];
  if (Type type = getTensorType(op.getQuery()).clone(shape);
      output.getType() != type) // C1
    return op.emitOpError()
           << verb << " " << type << ", not " << output.getType();
  if (key[kHeads] == 0 ? query[kHeads] != 0
                       : query[kHeads] % key[kHeads] != 0) // C2
    return op.emitOpError() << "cannot share " << key[kHeads]
                            << " key heads among " << query[kHeads] << " heads";
  if (!op.getCausal() && (op.getPosition() || op.getWindow())) // C3
    return op.emitOpError("takes a position or a window only if it is causal");
  return op.getMask() ? verifyMask(op) : success(); // C1
}

LogicalResult verifyLogSums(Operation *op, Value query, Value logSums) {
  Type type = AttentionOp::getLogSumsType(query);
  if (logSums.getType() != type)
    return op->emitOpError()
           << "has log sums of " << type << ", not " << logSums.getType();
  return success();
}

ShardingRule::Dims getLogSumsDims(const ShardingRule::Dims &query) {
  return {query[kBatch], query[kHeads], query[kTokens]};
}

/// The factors of the query, key, value and mask. Heads move with their key
/// head, unless there is only one, which every rank then holds. A mask's
/// dimension of one element is likewise shared.
template <typename Op>
ShardingRule getAttentionRule(Op op, std::optional<Combiner> combiner) {
  ShardingRule rule = ShardingRule::replicated(op);
  ArrayRef<int64_t> query = getShape(op.getQuery());
  int batch = rule.addFactor(query[kBatch], combiner);
  int heads = rule.addFactor(query[kHeads], combiner);
  int64_t keyHeads = getShape(op.getKey())[kHeads];

  rule.operands[0] = {{batch}, {}, {heads}, {}};
  for (unsigned index : {1, 2}) {
    rule.operands[index][kBatch] = {batch};
    if (keyHeads != 1 && query[kHeads] != 0)
      rule.operands[index][kHeads] = {heads, query[kHeads] / keyHeads};
  }
  if (op.getMask())
    for (auto [dim, factor] : llvm::enumerate(std::array{batch, heads}))
      if (getShape(op.getMask())[dim] != 1)
        rule.operands[3][dim] = {factor};
  return rule;
}

} // namespace

RankedTensorType AttentionOp::getLogSumsType(Value query) {
  ArrayRef<int64_t> shape = getShape(query);
  return RankedTensorType::get({shape[kBatch], shape[kHeads], shape[kTokens]},
                               Float32Type::get(query.getContext()));
}

LogicalResult AttentionOp::verify() {
  if (failed(verifyAttention(*this, getResult(), "gives")))
    return failure();
  return getLogSums() ? verifyLogSums(*this, getQuery(), getLogSums())
                      : success();
}

LogicalResult AttentionGradOp::verify() {
  if (getMaskGrad() &&
      (!getMask() || getMask().getType() != getMaskGrad().getType())) // C4
    return emitOpError() << "gives the gradient of a mask, but has no mask of "
                         << getMaskGrad().getType();
  if (getGiven().size() != 1 && getGiven().size() != 3) // C5
    return emitOpError("takes a gradient, alone or with attention's result and "
                       "log sums");
  if (failed(verifyAttention(*this, getGradient(), "takes a gradient of")))
    return failure();
  if (getKept().empty())
    return success();
  if (failed(verifyAttention(*this, getKept().front(), "takes a result of")))
    return failure();
  return verifyLogSums(*this, getQuery(), getKept().back());
}

ShardingRule AttentionOp::getShardingRule() {
  ShardingRule rule = getAttentionRule(*this, std::nullopt);
  rule.results[0] = rule.operands[0];
  if (getLogSums())
    rule.results[1] = getLogSumsDims(rule.operands[0]);
  return rule;
}

/// The gradient of what ranks share is a partial sum.
ShardingRule AttentionGradOp::getShardingRule() {
  ShardingRule rule = getAttentionRule(*this, Combiner::Sum);
  std::fill_n(rule.operands.rbegin(), getGiven().size(), rule.operands[0]);
  if (!getKept().empty())
    rule.operands.back() = getLogSumsDims(rule.operands[0]);
  rule.results.assign(rule.operands.begin(),
                      rule.operands.begin() + getNumResults());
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
