//===- ExpandAttention.cpp - Attention as two products and a softmax ------===//
//
// Heads are viewed as [key heads, group], so that a group's queries are rows of
// one product with their keys, which are never repeated.
//
//===----------------------------------------------------------------------===//

#include "fp8/Dialect/Builders.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {
#define GEN_PASS_DEF_EXPANDATTENTION
#include "fp8/Passes.h.inc"

namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// `value`, with `replacement` in place of `special`.
Value replaceValue(LocBuilder &b, Value value, float special,
                   float replacement) {
  Value isSpecial = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, value,
                                          createF32(b, special));
  return arith::SelectOp::create(b, isSpecial, createF32(b, replacement),
                                 value);
}

class Expander {
public:
  explicit Expander(AttentionOp op) : op(op), b(op.getLoc(), op) {
    ArrayRef<int64_t> query = getShape(op.getQuery());
    ArrayRef<int64_t> key = getShape(op.getKey());
    extents = {
        query[op.kBatch],  key[op.kHeads],  query[op.kHeads] / key[op.kHeads],
        query[op.kTokens], key[op.kTokens], query[op.kDepth]};
  }

  Value run() {
    Value queries = createView(b, op.getQuery(), getExtents(kQueryLoops));
    Value scores = contract(queries, kQueryLoops, op.getKey(), kScoreLoops);
    Value weights = softmax(scaleAndMask(scores));
    extents[Depth] = getShape(op)[op.kDepth];
    Value result = contract(weights, kScoreLoops, op.getValue(), kQueryLoops);
    return createView(b, convertElements(b, result, getElementTypeOrSelf(op)),
                      getShape(op));
  }

private:
  /// Those of the scores come first, in their order.
  enum Loop : unsigned { Batch, KeyHead, Group, Query, Key, Depth, NumLoops };
  static constexpr Loop kQueryLoops[] = {Batch, Query, KeyHead, Group, Depth};
  static constexpr Loop kKeyLoops[] = {Batch, Key, KeyHead, Depth};
  static constexpr Loop kScoreLoops[] = {Batch, KeyHead, Group, Query, Key};

  SmallVector<int64_t> getExtents(ArrayRef<Loop> loops) const {
    return llvm::map_to_vector(loops, [&](Loop loop) { return extents[loop]; });
  }

  /// Sums in f32 over the one loop that the result lacks.
  Value contract(Value lhs, ArrayRef<Loop> lhsLoops, Value keys,
                 ArrayRef<Loop> resultLoops) {
    auto getMap = [&](ArrayRef<Loop> loops) {
      return AffineMap::getMultiDimMapWithTargets(
          NumLoops, llvm::to_vector_of<unsigned>(loops), b.getContext());
    };
    SmallVector<utils::IteratorType> types(NumLoops,
                                           utils::IteratorType::reduction);
    for (Loop loop : resultLoops)
      types[loop] = utils::IteratorType::parallel;
    Value zeros = createFill(b, getExtents(resultLoops), b.getF32FloatAttr(0));
    auto body = [](OpBuilder &nested, Location loc, ValueRange in) {
      LocBuilder b(loc, nested);
      Value left = convertFloat(b, in[0], b.getF32Type());
      Value right = convertFloat(b, in[1], b.getF32Type());
      Value product = arith::MulFOp::create(b, left, right);
      linalg::YieldOp::create(
          b, arith::AddFOp::create(b, in[2], product).getResult());
    };
    return linalg::GenericOp::create(
               b, zeros.getType(), ValueRange{lhs, keys}, zeros,
               ArrayRef{getMap(lhsLoops), getMap(kKeyLoops),
                        getMap(resultLoops)},
               types, body)
        .getResult(0);
  }

  Access accessMask() {
    SmallVector<int64_t> shape(getShape(op.getMask()));
    shape.insert(shape.begin() + Group, shape[1] == 1 ? 1 : extents[Group]);
    shape[KeyHead] /= shape[Group];
    SmallVector<AffineExpr> indices;
    for (auto [loop, extent] : llvm::enumerate(shape))
      indices.push_back(extent == 1 ? b.getAffineConstantExpr(0)
                                    : b.getAffineDimExpr(loop));
    return {createView(b, op.getMask(), shape),
            AffineMap::get(shape.size(), 0, indices, b.getContext())};
  }

  /// Whether causality shows the current key to the current query. `position`
  /// may hold anything, so it is only compared.
  Value isInSight(LocBuilder &b, Value position) {
    auto getIndex = [&](Loop loop) -> Value {
      return arith::IndexCastOp::create(b, b.getI64Type(),
                                        linalg::IndexOp::create(b, loop));
    };
    Value key = getIndex(Key), query = getIndex(Query);
    Value lead = arith::SubIOp::create(b, key, query);
    Value isSeen =
        arith::CmpIOp::create(b, arith::CmpIPredicate::sle, lead, position);
    if (!op.getWindow())
      return isSeen;
    Value age = arith::SubIOp::create(b, position, lead);
    Value window = arith::ConstantIntOp::create(b, *op.getWindow(), 64);
    return arith::AndIOp::create(
        b, isSeen,
        arith::CmpIOp::create(b, arith::CmpIPredicate::ult, age, window));
  }

  Value scaleAndMask(Value scores) {
    SmallVector<Access> inputs{scores};
    if (op.getMask())
      inputs.push_back(accessMask());
    if (op.getPosition())
      inputs.emplace_back(op.getPosition(),
                          AffineMap::get(Depth, 0, b.getContext()));
    return createMap(
        b, getTensorType(scores), inputs, [&](LocBuilder &b, ValueRange in) {
          Value score = arith::MulFOp::create(
              b, in[0], createF32(b, op.getScale().convertToFloat()));
          auto hideUnless = [&](Value isVisible) {
            score = arith::SelectOp::create(b, isVisible, score,
                                            createF32(b, -kInfinity));
          };
          if (op.getMask() && in[1].getType().isInteger())
            hideUnless(in[1]);
          else if (op.getMask())
            score = arith::AddFOp::create(
                b, score, convertFloat(b, in[1], b.getF32Type()));
          if (op.getCausal())
            hideUnless(isInSight(
                b, op.getPosition() ? in.back()
                                    : arith::ConstantIntOp::create(b, 0, 64)));
          return score;
        });
  }

  /// A fold of each query's scores, as an access from every one of them.
  Access foldKeys(Value scores, arith::AtomicRMWKind kind, float identity) {
    Value init = createFill(b, getShape(scores).drop_back(),
                            b.getF32FloatAttr(identity));
    return {createReduce(b, scores, init, Key, kind),
            b.getMultiDimIdentityMap(Depth).dropResult(Key)};
  }

  /// A row without a visible key comes out as zeros.
  Value softmax(Value scores) {
    RankedTensorType type = getTensorType(scores);
    Access top = foldKeys(scores, arith::AtomicRMWKind::maximumf, -kInfinity);
    Value powers =
        createMap(b, type, {scores, top}, [](LocBuilder &b, ValueRange in) {
          return math::ExpOp::create(
              b, arith::SubFOp::create(b, in[0],
                                       replaceValue(b, in[1], -kInfinity, 0)));
        });
    Access total = foldKeys(powers, arith::AtomicRMWKind::addf, 0);
    Type element = getElementTypeOrSelf(op);
    return createMap(b, type.clone(element), {powers, total},
                     [&](LocBuilder &b, ValueRange in) {
                       Value share = arith::DivFOp::create(
                           b, in[0], replaceValue(b, in[1], 0, 1));
                       return convertFloat(b, share, element);
                     });
  }

  AttentionOp op;
  LocBuilder b;
  std::array<int64_t, NumLoops> extents;
};

struct ExpandAttention : impl::ExpandAttentionBase<ExpandAttention> {
  void runOnOperation() override {
    getOperation().walk([](AttentionOp op) {
      // That of a rank without heads is dropped with all other empty work.
      if (getNumElements(op) == 0)
        return;
      op.replaceAllUsesWith(Expander(op).run());
      op.erase();
    });
  }
};

} // namespace
} // namespace mlir::fp8
