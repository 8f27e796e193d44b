//===- Reshard.cpp - Picks the collectives between two shardings ----------===//
//
// Each dimension's splits are a stack. Every step pushes one that the target
// has (a slice), pops one that it has not (a gather), or does both with one
// axis (an all-to-all). Slices go first, as they shrink what travels. A split
// with unequal parts is pushed or popped one part at a time.
//
// Partial values are combined before all that. An axis that can then slice does
// so at once, which makes a reduce-scatter; the others go in the mesh's order.
//
//===----------------------------------------------------------------------===//

#include "Parallel/Reshard.h"
#include "Dialect/Idioms.h"
#include "Parallel/Layout.h"

namespace mlir::fp8 {

/// Applies `Op`, a slice or a gather, to each part of `shard`, and joins the
/// results into a tensor of `type`.
template <typename Op>
static Value moveParts(LocBuilder &b, Value shard, const Split &split,
                       RankedTensorType type) {
  if (int64_t count = countEqualParts(split); count > 1) {
    // They move at once, as a dimension of their own.
    auto stack = [&](ArrayRef<int64_t> flat) {
      SmallVector<int64_t> shape(flat);
      shape[split.dim] /= count;
      shape.insert(shape.begin() + split.dim, count);
      return shape;
    };
    Value parts =
        Op::create(b, type.clone(stack(type.getShape())),
                   createView(b, shard, stack(getShape(shard))),
                   split.axis.getValue(), split.dim + 1, split.chunk / count);
    return createView(b, parts, type.getShape());
  }

  SmallVector<Value> moved;
  SmallVector<int64_t> shape(type.getShape());
  for (auto [from, to, chunk] : llvm::zip(
           split.getParts(getShape(shard)[split.dim]),
           split.getParts(shape[split.dim]), split.getParts(split.chunk))) {
    shape[split.dim] = to.size;
    moved.push_back(Op::create(b, type.clone(shape),
                               createSlice(b, shard, split.dim, from),
                               split.axis.getValue(), split.dim, chunk.size));
  }
  return split.parts ? tensor::ConcatOp::create(b, type, split.dim, moved)
                     : moved.front();
}

ShardingAttr addPartialAxis(ShardingAttr sharding, StringAttr axis,
                            Combiner combiner) {
  SmallVector<StringAttr> axes(sharding.getPartialAxes());
  axes.push_back(axis);
  return ShardingAttr::get(axis.getContext(), sharding.getRank(),
                           sharding.getSplits(), axes, combiner);
}

Shard spreadMaxima(LocBuilder &b, const Shard &amaxes, StringAttr axis,
                   ShardingAttr to, const Mesh &mesh, int64_t rank) {
  auto isAlong = [&](const Split &split) { return split.axis == axis; };
  SmallVector<Split> splits(amaxes.sharding.getSplits());
  const Split *found = llvm::find_if(splits, isAlong);
  if (found == splits.end() || found->parts ||
      amaxes.sharding.getSplits(found->dim).back() != *found ||
      llvm::any_of(to.getSplits(), isAlong))
    return amaxes;
  Split split = *found;
  splits.erase(found);
  ShardingAttr sharding =
      addPartialAxis(ShardingAttr::get(b.getContext(), to.getRank(), splits,
                                       amaxes.sharding.getPartialAxes()),
                     axis, Combiner::Max);

  auto type = getTensorType(amaxes.value)
                  .clone(sharding.getLocalShape(amaxes.shape, mesh, rank));
  Access position(
      AxisIndexOp::create(b, RankedTensorType::get({}, b.getI64Type()), axis),
      AffineMap::get(type.getRank(), 0, b.getContext()));
  Value spread =
      createMap(b, type, position, [&](LocBuilder &b, ValueRange in) -> Value {
        SmallVector<Value> indices = createIndices(b, type.getRank());
        Value chunk = createIndex(b, split.chunk);
        Value first = arith::MulIOp::create(
            b, arith::IndexCastOp::create(b, b.getIndexType(), in[0]), chunk);
        Value &index = indices[split.dim];
        index = arith::SubIOp::create(b, index, first);
        Value isOwn =
            arith::CmpIOp::create(b, arith::CmpIPredicate::ult, index, chunk);
        Value own = tensor::ExtractOp::create(b, amaxes.value, indices);
        return arith::SelectOp::create(b, isOwn, own, createF32(b, 0));
      });
  return {spread, amaxes.shape, sharding};
}

Value emitReshard(LocBuilder &b, const Shard &from, ShardingAttr to,
                  const Mesh &mesh, int64_t rank) {
  Value shard = from.value;
  ArrayRef<int64_t> shape = from.shape;
  SmallVector<Split> splits(from.sharding.getSplits());
  SmallVector<StringAttr> partialAxes(from.sharding.getPartialAxes());
  llvm::sort(partialAxes, [&](StringAttr lhs, StringAttr rhs) {
    return mesh.find(lhs) < mesh.find(rhs);
  });
  auto combine = [&](StringAttr axis) {
    shard = AllReduceOp::create(b, shard.getType(), from.sharding.getCombiner(),
                                shard, axis.getValue())
                .getResult(0);
    llvm::erase(partialAxes, axis);
  };
  auto getCurrent = [&] {
    return ShardingAttr::get(b.getContext(), shape.size(), splits);
  };
  auto getLocalType = [&] {
    return getTensorType(shard).clone(
        getCurrent().getLocalShape(shape, mesh, rank));
  };

  while (getCurrent() != to || !partialAxes.empty()) {
    SmallVector<Split> missing, surplus;
    for (unsigned dim : llvm::seq(shape.size())) {
      ArrayRef<Split> has = getCurrent().getSplits(dim);
      ArrayRef<Split> wants = to.getSplits(dim);
      if (wants.take_front(has.size()) != has)
        surplus.push_back(has.back());
      else if (wants.size() > has.size())
        missing.push_back(wants[has.size()]);
    }
    auto findAxis = [](ArrayRef<Split> among, StringAttr axis) {
      const Split *found = llvm::find_if(
          among, [&](const Split &split) { return split.axis == axis; });
      return found == among.end() ? nullptr : found;
    };

    const Split *slice = llvm::find_if(missing, [&](const Split &split) {
      return !findAxis(splits, split.axis);
    });
    if (!partialAxes.empty()) {
      slice = llvm::find_if(missing, [&](const Split &split) {
        return llvm::is_contained(partialAxes, split.axis);
      });
      combine(slice != missing.end() ? slice->axis : partialAxes.front());
      if (slice == missing.end())
        continue;
    }
    if (slice != missing.end()) {
      splits.push_back(*slice);
      shard = moveParts<AllSliceOp>(b, shard, *slice, getLocalType());
      continue;
    }

    const Split *gather = llvm::find_if(surplus, [&](const Split &split) {
      return findAxis(missing, split.axis);
    });
    if (gather == surplus.end())
      gather = surplus.begin();
    llvm::erase(splits, *gather);
    slice = findAxis(missing, gather->axis);
    if (slice && !slice->parts && !gather->parts) {
      splits.push_back(*slice);
      shard = AllToAllOp::create(b, getLocalType(), shard,
                                 gather->axis.getValue(), gather->dim,
                                 gather->chunk, slice->dim, slice->chunk);
    } else {
      shard = moveParts<AllGatherOp>(b, shard, *gather, getLocalType());
    }
  }
  return shard;
}

} // namespace mlir::fp8
