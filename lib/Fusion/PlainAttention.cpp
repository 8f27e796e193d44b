//===- PlainAttention.cpp - The parts of attention's plain form -----------===//

#include "Fusion/PlainAttention.h"

namespace mlir::fp8 {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// `value`, with `replacement` in place of `special`.
static Value replaceValue(LocBuilder &b, Value value, float special,
                          float replacement) {
  Value isSpecial = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, value,
                                          createF32(b, special));
  return arith::SelectOp::create(b, isSpecial, createF32(b, replacement),
                                 value);
}

Value PlainAttention::groupHeads(Value tensor) {
  constexpr unsigned kHeads = AttentionOp::kHeads;
  SmallVector<int64_t> shape(getShape(tensor));
  shape[kHeads] /= getShape(key)[kHeads];
  shape.insert(shape.begin() + kHeads, getShape(key)[kHeads]);
  return createView(b, tensor, shape);
}

/// Sums in f32 over the loops that the result lacks.
Value PlainAttention::contract(Value lhs, ArrayRef<Loop> lhsLoops, Value rhs,
                               ArrayRef<Loop> rhsLoops,
                               ArrayRef<Loop> resultLoops) {
  auto getMap = [&](ArrayRef<Loop> loops) {
    return AffineMap::getMultiDimMapWithTargets(
        NumLoops, llvm::to_vector_of<unsigned>(loops), b.getContext());
  };
  std::array<int64_t, NumLoops> extents;
  for (auto [tensor, loops] :
       {std::pair(lhs, lhsLoops), std::pair(rhs, rhsLoops)})
    for (auto [loop, extent] : llvm::zip(loops, getShape(tensor)))
      extents[loop] = extent;
  SmallVector<int64_t> shape;
  SmallVector<utils::IteratorType> types(NumLoops,
                                         utils::IteratorType::reduction);
  for (Loop loop : resultLoops) {
    shape.push_back(extents[loop]);
    types[loop] = utils::IteratorType::parallel;
  }
  Value zeros = createFill(b, shape, b.getF32FloatAttr(0));
  auto body = [](OpBuilder &nested, Location loc, ValueRange in) {
    LocBuilder b(loc, nested);
    Value left = convertFloat(b, in[0], b.getF32Type());
    Value right = convertFloat(b, in[1], b.getF32Type());
    Value product = arith::MulFOp::create(b, left, right);
    linalg::YieldOp::create(
        b, arith::AddFOp::create(b, in[2], product).getResult());
  };
  return linalg::GenericOp::create(
             b, zeros.getType(), ValueRange{lhs, rhs}, zeros,
             ArrayRef{getMap(lhsLoops), getMap(rhsLoops), getMap(resultLoops)},
             types, body)
      .getResult(0);
}

Value PlainAttention::roundTo(Value sums, ArrayRef<int64_t> shape) {
  return createView(b, convertElements(b, sums, getElementTypeOrSelf(query)),
                    shape);
}

Access PlainAttention::accessMask() {
  SmallVector<int64_t> shape(getShape(mask));
  int64_t group =
      shape[1] == 1 ? 1 : shape[1] / getShape(key)[AttentionOp::kHeads];
  shape.insert(shape.begin() + Group, group);
  shape[KeyHead] /= group;
  SmallVector<AffineExpr> indices;
  for (auto [loop, extent] : llvm::enumerate(shape))
    indices.push_back(extent == 1 ? b.getAffineConstantExpr(0)
                                  : b.getAffineDimExpr(loop));
  return {createView(b, mask, shape),
          AffineMap::get(shape.size(), 0, indices, b.getContext())};
}

/// `start` may hold anything, so it is only compared.
Value isInSight(LocBuilder &b, unsigned queryLoop, unsigned keyLoop,
                Value start, std::optional<int64_t> window) {
  auto getIndex = [&](unsigned loop) -> Value {
    return arith::IndexCastOp::create(b, b.getI64Type(),
                                      linalg::IndexOp::create(b, loop));
  };
  Value keyIndex = getIndex(keyLoop), queryIndex = getIndex(queryLoop);
  Value lead = arith::SubIOp::create(b, keyIndex, queryIndex);
  Value isSeen =
      arith::CmpIOp::create(b, arith::CmpIPredicate::sle, lead, start);
  if (!window)
    return isSeen;
  Value age = arith::SubIOp::create(b, start, lead);
  Value limit = arith::ConstantIntOp::create(b, *window, 64);
  return arith::AndIOp::create(
      b, isSeen,
      arith::CmpIOp::create(b, arith::CmpIPredicate::ult, age, limit));
}

Value PlainAttention::emitScores() {
  Value scores =
      contract(groupHeads(query), kQueryLoops, key, kKeyLoops, kScoreLoops);
  SmallVector<Access> inputs{scores};
  if (mask)
    inputs.push_back(accessMask());
  if (position)
    inputs.emplace_back(position, AffineMap::get(Depth, 0, b.getContext()));
  return createMap(
      b, getTensorType(scores), inputs, [&](LocBuilder &b, ValueRange in) {
        Value score = arith::MulFOp::create(b, in[0], createF32(b, scale));
        auto hideUnless = [&](Value isVisible) {
          score = arith::SelectOp::create(b, isVisible, score,
                                          createF32(b, -kInfinity));
        };
        if (mask && in[1].getType().isInteger())
          hideUnless(in[1]);
        else if (mask)
          score = arith::AddFOp::create(b, score,
                                        convertFloat(b, in[1], b.getF32Type()));
        if (isCausal)
          hideUnless(isInSight(
              b, Query, Key,
              position ? in.back() : arith::ConstantIntOp::create(b, 0, 64),
              window));
        return score;
      });
}

/// A fold of each query's scores, as an access from every one of them.
Access PlainAttention::foldKeys(Value scores, arith::AtomicRMWKind kind,
                                float identity) {
  Value init =
      createFill(b, getShape(scores).drop_back(), b.getF32FloatAttr(identity));
  return {createReduce(b, scores, init, Key, kind),
          b.getMultiDimIdentityMap(Depth).dropResult(Key)};
}

/// A row without a visible key comes out as zeros.
Value PlainAttention::softmax(Value scores, Type element) {
  RankedTensorType type = getTensorType(scores);
  Access top = foldKeys(scores, arith::AtomicRMWKind::maximumf, -kInfinity);
  Value powers =
      createMap(b, type, {scores, top}, [](LocBuilder &b, ValueRange in) {
        return math::ExpOp::create(
            b, arith::SubFOp::create(b, in[0],
                                     replaceValue(b, in[1], -kInfinity, 0)));
      });
  Access total = foldKeys(powers, arith::AtomicRMWKind::addf, 0);
  return createMap(b, type.clone(element), {powers, total},
                   [&](LocBuilder &b, ValueRange in) {
                     Value share = arith::DivFOp::create(
                         b, in[0], replaceValue(b, in[1], 0, 1));
                     return convertFloat(b, share, element);
                   });
}

Value PlainAttention::emitResult() {
  Value weights = softmax(emitScores(), getElementTypeOrSelf(query));
  SmallVector<int64_t> shape(getShape(query));
  shape.back() = getShape(value).back();
  return roundTo(contract(weights, kScoreLoops, value, kKeyLoops, kQueryLoops),
                 shape);
}

Value PlainAttention::sumOverMask(Value scoreGradient) {
  SmallVector<int64_t> shared, kept;
  for (auto [loop, extent] : llvm::enumerate(getShape(accessMask().tensor)))
    if (extent == getShape(scoreGradient)[loop])
      kept.push_back(extent);
    else
      shared.push_back(loop);
  Value sums = scoreGradient;
  if (!shared.empty())
    sums = createReduce(b, sums, createFill(b, kept, b.getF32FloatAttr(0)),
                        shared, arith::AtomicRMWKind::addf);
  return createView(b, convertElements(b, sums, getElementTypeOrSelf(mask)),
                    getShape(mask));
}

/// With weights p, and their gradient d = g·vᵀ, that of the scores is p (d - Σ
/// p d).
SmallVector<Value> PlainAttention::emitGradients(Value resultGradient,
                                                 bool ofMask) {
  Type element = getElementTypeOrSelf(query);
  Value g = groupHeads(resultGradient);
  Value weights = softmax(emitScores(), b.getF32Type());
  RankedTensorType type = getTensorType(weights);
  Value ofValue = contract(convertElements(b, weights, element), kScoreLoops, g,
                           kQueryLoops, kKeyLoops);
  Value ofWeights = contract(g, kQueryLoops, value, kKeyLoops, kScoreLoops);
  Value weighted = createMap(b, type, {weights, ofWeights},
                             [](LocBuilder &b, ValueRange in) {
                               return arith::MulFOp::create(b, in[0], in[1]);
                             });
  Access mean = foldKeys(weighted, arith::AtomicRMWKind::addf, 0);
  Value ofScores = createMap(
      b, type, {weights, ofWeights, mean}, [](LocBuilder &b, ValueRange in) {
        return arith::MulFOp::create(b, in[0],
                                     arith::SubFOp::create(b, in[1], in[2]));
      });
  Value ofProducts = createMap(
      b, type.clone(element), {ofScores}, [&](LocBuilder &b, ValueRange in) {
        return convertFloat(
            b, arith::MulFOp::create(b, in[0], createF32(b, scale)), element);
      });
  Value ofQuery =
      contract(ofProducts, kScoreLoops, key, kKeyLoops, kQueryLoops);
  Value ofKey = contract(ofProducts, kScoreLoops, groupHeads(query),
                         kQueryLoops, kKeyLoops);
  SmallVector<Value> gradients{roundTo(ofQuery, getShape(query)),
                               roundTo(ofKey, getShape(key)),
                               roundTo(ofValue, getShape(value))};
  if (ofMask)
    gradients.push_back(sumOverMask(ofScores));
  return gradients;
}

} // namespace mlir::fp8
