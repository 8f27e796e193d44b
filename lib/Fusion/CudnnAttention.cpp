//===- CudnnAttention.cpp - Attention as cuDNN runs it --------------------===//
//
// cuDNN's only mask is a bias, and it does not say what a query gets that sees
// no key. So a hidden key gets a finite bias, and kernels of ours zero the
// result of such a query, and its gradient.
//
//===----------------------------------------------------------------------===//

#include "Fusion/CudnnAttention.h"
#include "Fusion/PlainAttention.h"

namespace mlir::fp8 {
namespace {

/// Exact in f16, and small enough for f32 to keep a score's units beside it.
constexpr double kHidingBias = -32768;

template <typename Op>
std::string findObstacle(Op op, int64_t mostDepth) {
  int64_t queries = getShape(op.getQuery())[AttentionOp::kTokens];
  int64_t keys = getShape(op.getKey())[AttentionOp::kTokens];
  if (getElementTypeOrSelf(op.getQuery()).isF32())
    return "cuDNN has no attention in f32";
  for (Value tensor : {Value(op.getKey()), Value(op.getValue())})
    if (int64_t depth = getShape(tensor).back(); depth % 8 || depth > mostDepth)
      return "cuDNN wants heads whose depth is a multiple of 8 up to " +
             std::to_string(mostDepth) + ", not " + std::to_string(depth);
  if (op.getPosition())
    return "cuDNN takes no position for the queries";
  if (op.getMask() && !getElementTypeOrSelf(op.getMask()).isInteger())
    return "cuDNN cannot tell when a mask of floats hides every key";
  if (op.getWindow() && queries > keys)
    return "cuDNN has no window for more queries than keys";
  // Some such steps would run, but their scores are as few as their queries.
  if (keys == 1)
    return "cuDNN wants more than one key";
  return "";
}

/// For a tensor of the result's shape: 1 where the query sees a key, else 0.
template <typename Op>
Access findSighted(LocBuilder &b, Op op) {
  enum : unsigned { Batch, Head, Query, Key };
  auto broadcast = [&](Value tensor, ArrayRef<unsigned> loops) {
    SmallVector<AffineExpr> indices;
    for (auto [loop, extent] : llvm::zip(loops, getShape(tensor)))
      indices.push_back(extent == 1 ? b.getAffineConstantExpr(0)
                                    : b.getAffineDimExpr(loop));
    return Access(tensor, AffineMap::get(4, 0, indices, b.getContext()));
  };
  SmallVector<int64_t> shape(getShape(op.getMask()));
  if (op.getCausal())
    shape[Query] = getShape(op.getQuery())[AttentionOp::kTokens];
  Value sees = createMap(
      b, RankedTensorType::get(shape, b.getF32Type()),
      broadcast(op.getMask(), {Batch, Head, Query, Key}),
      [&](LocBuilder &b, ValueRange in) {
        Value isVisible = in[0];
        if (op.getCausal()) {
          Value start = arith::ConstantIntOp::create(b, 0, 64);
          isVisible = arith::AndIOp::create(
              b, isVisible, isInSight(b, Query, Key, start, op.getWindow()));
        }
        Value one = createF32(b, 1), zero = createF32(b, 0);
        return arith::SelectOp::create(b, isVisible, one, zero);
      });
  Value none = createFill(b, ArrayRef(shape).drop_back(), b.getF32FloatAttr(0));
  return broadcast(
      createReduce(b, sees, none, Key, arith::AtomicRMWKind::maximumf),
      {AttentionOp::kBatch, AttentionOp::kHeads, AttentionOp::kTokens});
}

Value zeroUnless(LocBuilder &b, Access sighted, Value rows) {
  return createMap(b, getTensorType(rows), {sighted, rows},
                   [](LocBuilder &b, ValueRange in) {
                     Value sees = arith::CmpFOp::create(
                         b, arith::CmpFPredicate::OGT, in[0], createF32(b, 0));
                     Value zero = arith::ConstantOp::create(
                         b, b.getZeroAttr(in[1].getType()));
                     return arith::SelectOp::create(b, sees, in[1], zero);
                   });
}

template <typename Op>
void makeMaskABias(LocBuilder &b, Op op) {
  Type element = getElementTypeOrSelf(op.getQuery());
  Value mask = op.getMask();
  op.getMaskMutable().assign(createMap(
      b, getTensorType(mask).clone(element), Access(mask),
      [&](LocBuilder &b, ValueRange in) {
        Value shown = arith::ConstantOp::create(b, b.getZeroAttr(element));
        Value hidden =
            arith::ConstantOp::create(b, b.getFloatAttr(element, kHidingBias));
        return arith::SelectOp::create(b, in[0], shown, hidden);
      }));
}

} // namespace

std::string findCudnnObstacle(AttentionGradOp op, Target target) {
  return findObstacle(op, target.computeCapability == 90 ? 256 : 128);
}

std::string fitToCudnn(AttentionOp op, Target) {
  std::string obstacle = findObstacle(op, /*mostDepth=*/256);
  if (!obstacle.empty() || !op.getMask())
    return obstacle;
  LocBuilder b(op.getLoc(), op);
  Access sighted = findSighted(b, op);
  makeMaskABias(b, op);
  b.setInsertionPointAfter(op);
  Value result = zeroUnless(b, sighted, op.getResult());
  op.getResult().replaceAllUsesExcept(result, result.getDefiningOp());
  return "";
}

std::string fitToCudnn(AttentionGradOp op, Target target) {
  std::string obstacle = findCudnnObstacle(op, target);
  if (!obstacle.empty() || !op.getMask())
    return obstacle;
  LocBuilder b(op.getLoc(), op);
  op.getGradientMutable().assign(
      zeroUnless(b, findSighted(b, op), op.getGradient()));
  makeMaskABias(b, op);
  return "";
}

} // namespace mlir::fp8
