//===- Reshard.h - Picks the collectives between two shardings --*- C++ -*-===//

#ifndef FP8_LIB_PARALLEL_RESHARD_H
#define FP8_LIB_PARALLEL_RESHARD_H

#include "fp8/Dialect/Builders.h"

namespace mlir::fp8 {

/// What a rank holds of a tensor of `shape`.
struct Shard {
  Value value;
  ArrayRef<int64_t> shape;
  ShardingAttr sharding;
};

/// What `rank` holds under `to`. The collectives and their order depend on the
/// two shardings alone, so all ranks agree on them.
Value emitReshard(LocBuilder &b, const Shard &from, ShardingAttr to,
                  const Mesh &mesh, int64_t rank);

/// If `axis` would have to gather `amaxes` on the way to `to`, lays them among
/// zeros as a partial maximum. They then share the all-reduce of other amaxes.
Shard spreadMaxima(LocBuilder &b, const Shard &amaxes, StringAttr axis,
                   ShardingAttr to, const Mesh &mesh, int64_t rank);

ShardingAttr addPartialAxis(ShardingAttr sharding, StringAttr axis,
                            Combiner combiner);

} // namespace mlir::fp8

#endif // FP8_LIB_PARALLEL_RESHARD_H
