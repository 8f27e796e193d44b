//===- Reshard.cpp - Picks the collectives between two shardings ----------===//
//
// Each dimension's splits are a stack. Every step pushes one that the target
// has (a slice), pops one that it has not (a gather), or does both with one
// axis (an all-to-all). Slices go first, as they shrink what travels. A split
// with unequal parts is pushed or popped one part at a time.
//
//===----------------------------------------------------------------------===//

#include "Parallel/Reshard.h"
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

Value emitReshard(LocBuilder &b, Value shard, ArrayRef<int64_t> shape,
                  ShardingAttr from, ShardingAttr to, const Mesh &mesh,
                  int64_t rank) {
  for (StringAttr axis : from.getPartialAxes())
    shard = AllReduceOp::create(b, shard.getType(), from.getCombiner(), shard,
                                axis.getValue())
                .getResult(0);

  SmallVector<Split> splits(from.getSplits());
  auto getCurrent = [&] {
    return ShardingAttr::get(b.getContext(), shape.size(), splits);
  };
  auto getLocalType = [&] {
    return getTensorType(shard).clone(
        getCurrent().getLocalShape(shape, mesh, rank));
  };

  while (getCurrent() != to) {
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
