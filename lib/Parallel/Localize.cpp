//===- Localize.cpp - Fits one op to a rank's shards ----------------------===//

#include "Parallel/Localize.h"
#include "Dialect/Idioms.h"
#include "Parallel/Layout.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::fp8 {
namespace {

Value createAxisIndex(LocBuilder &b, StringAttr axis) {
  return AxisIndexOp::create(b, RankedTensorType::get({}, b.getI64Type()),
                             axis);
}

/// This rank's position along `axis`, for each element of `like`.
Access accessAxisIndex(LocBuilder &b, StringAttr axis, Value like) {
  return {createAxisIndex(b, axis),
          AffineMap::get(getShape(like).size(), 0, b.getContext())};
}

/// Along a split dimension, a slice takes all of the shard or one of its parts.
Value localizeSlice(LocBuilder &b, tensor::ExtractSliceOp whole,
                    tensor::ExtractSliceOp local) {
  // No offset lies within an empty shard.
  if (getNumElements(local.getSource()) == 0) {
    Value empty = createView(b, local.getSource(), getShape(local));
    local.erase();
    return empty;
  }
  SmallVector<int64_t> offsets(whole.getStaticOffsets());
  SmallVector<int64_t> sizes(whole.getStaticSizes());
  for (const Split &split :
       getRecordedSharding(whole.getSource()).getSplits()) {
    unsigned dim = split.dim;
    Interval taken{whole.getStaticOffsets()[dim], whole.getStaticSizes()[dim]};
    Interval held{0, getShape(local.getSource())[dim]};
    for (auto [part, share] :
         llvm::zip(split.getParts(getShape(whole.getSource())[dim]),
                   split.getParts(held.size)))
      if (part == taken)
        held = share;
    offsets[dim] = held.begin;
    sizes[dim] = held.size;
  }
  local.setStaticOffsets(offsets);
  local.setStaticSizes(sizes);
  return local;
}

/// The splits of a loop are those of any dimension that it alone indexes.
ArrayRef<Split> getLoopSplits(linalg::LinalgOp op, unsigned loop) {
  for (OpOperand &operand : op->getOpOperands())
    if (auto dim = op.getMatchingIndexingMap(&operand).getResultPosition(
            getAffineDimExpr(loop, op.getContext())))
      return getRecordedSharding(operand.get()).getSplits(*dim);
  return {};
}

/// Makes linalg.index count from the start of the whole tensor.
void offsetIndices(LocBuilder &b, linalg::LinalgOp whole,
                   linalg::LinalgOp local) {
  for (auto index :
       llvm::to_vector(local.getBlock()->getOps<linalg::IndexOp>())) {
    for (const Split &split : getLoopSplits(whole, index.getDim())) {
      LocBuilder body(index.getLoc(), index->getNextNode());
      Value position = arith::IndexCastOp::create(
          body, body.getIndexType(),
          tensor::ExtractOp::create(body, createAxisIndex(b, split.axis),
                                    ValueRange()));
      Value offset =
          arith::MulIOp::create(body, position, createIndex(body, split.chunk));
      auto sum = arith::AddIOp::create(body, index, offset);
      index.getResult().replaceAllUsesExcept(sum, sum);
    }
  }
}

/// Makes ids count from this rank's first row. The other ranks' then lie
/// outside its table.
void offsetIds(LocBuilder &b, Value wholeTable, OpOperand &localIds) {
  for (const Split &split : getRecordedSharding(wholeTable).getSplits(0)) {
    Value ids = localIds.get();
    localIds.set(createMap(
        b, getTensorType(ids).clone(b.getI64Type()),
        {ids, accessAxisIndex(b, split.axis, ids)},
        [&](LocBuilder &b, ValueRange in) {
          Value id = in[0];
          if (!id.getType().isInteger(64))
            id = arith::ExtSIOp::create(b, b.getI64Type(), id);
          Value chunk = arith::ConstantIntOp::create(b, split.chunk, 64);
          return arith::SubIOp::create(b, id,
                                       arith::MulIOp::create(b, in[1], chunk));
        }));
  }
}

/// Zeroes `addend` on all ranks along `axis` but the first.
void keepOnFirstRank(LocBuilder &b, OpOperand &addend, StringAttr axis) {
  RankedTensorType type = getTensorType(addend.get());
  addend.set(createMap(
      b, type, {addend.get(), accessAxisIndex(b, axis, addend.get())},
      [&](LocBuilder &b, ValueRange in) -> Value {
        Value isFirst =
            arith::CmpIOp::create(b, arith::CmpIPredicate::eq, in[1],
                                  arith::ConstantIntOp::create(b, 0, 64));
        Value zero =
            arith::ConstantOp::create(b, b.getZeroAttr(type.getElementType()));
        return arith::SelectOp::create(b, isFirst, in[0], zero);
      }));
}

} // namespace

SmallVector<Value> localizeOp(Operation *whole, Operation *local) {
  LocBuilder b(local->getLoc(), local);
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(local))
    return {localizeSlice(b, cast<tensor::ExtractSliceOp>(whole), slice)};

  TypeSwitch<Operation *>(local)
      .Case([](AmaxOp amax) {
        amax.setBlockAttr(
            markWholeDims({amax.getInput(), amax, amax.getBlockAttr()}).block);
      })
      .Case<CastOp, DequantizeOp>([](auto convert) {
        convert.setBlockAttr(markWholeDims(convert.getScaled()).block);
      })
      .Case([](ScaledMatmulOp matmul) {
        matmul.setLhsBlockAttr(markWholeDims(matmul.getScaledLhs()).block);
        matmul.setRhsBlockAttr(markWholeDims(matmul.getScaledRhs()).block);
      })
      .Case([](tensor::ExpandShapeOp expand) {
        expand.getOutputShapeMutable().clear();
        expand.setStaticOutputShape(getShape(expand));
      })
      .Case([&](EmbeddingOp embedding) {
        offsetIds(b, cast<EmbeddingOp>(whole).getTable(),
                  embedding.getIdsMutable());
      })
      .Case([&](EmbeddingGradOp gradient) {
        offsetIds(b, whole->getResult(0), gradient.getIdsMutable());
      })
      .Case([&](linalg::LinalgOp structured) {
        offsetIndices(b, cast<linalg::LinalgOp>(whole), structured);
      });

  std::optional<ShardingRule> rule = getShardingRule(whole);
  if (rule && rule->addend)
    for (StringAttr axis :
         getRecordedSharding(whole->getResult(0)).getPartialAxes())
      keepOnFirstRank(b, local->getOpOperand(*rule->addend), axis);
  return local->getResults();
}

} // namespace mlir::fp8
