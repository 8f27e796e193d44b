//===- Reshard.cpp - Picks the collectives between two shardings ----------===//
//
// Each dimension's splits are a stack. Every step pushes one that the target
// has (a slice), pops one that it has not (a gather), or does both with one
// axis (an all-to-all). Slices go first, as they shrink what travels.
//
//===----------------------------------------------------------------------===//

#include "Parallel/Reshard.h"

namespace mlir::fp8 {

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
      shard =
          AllSliceOp::create(b, getLocalType(), shard, slice->axis.getValue(),
                             slice->dim, slice->chunk);
      continue;
    }

    const Split *gather = llvm::find_if(surplus, [&](const Split &split) {
      return findAxis(missing, split.axis);
    });
    if (gather == surplus.end())
      gather = surplus.begin();
    llvm::erase(splits, *gather);
    slice = findAxis(missing, gather->axis);
    if (slice) {
      splits.push_back(*slice);
      shard = AllToAllOp::create(b, getLocalType(), shard,
                                 gather->axis.getValue(), gather->dim,
                                 gather->chunk, slice->dim, slice->chunk);
    } else {
      shard =
          AllGatherOp::create(b, getLocalType(), shard, gather->axis.getValue(),
                              gather->dim, gather->chunk);
    }
  }
  return shard;
}

} // namespace mlir::fp8
