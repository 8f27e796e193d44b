//===- Reshard.h - Picks the collectives between two shardings --*- C++ -*-===//

#ifndef FP8_LIB_PARALLEL_RESHARD_H
#define FP8_LIB_PARALLEL_RESHARD_H

#include "fp8/Dialect/Builders.h"

namespace mlir::fp8 {

/// Turns `shard`, which is what `rank` holds under `from` of a tensor of
/// `shape`, into what it holds under `to`. The collectives and their order
/// depend on the two shardings alone, so all ranks agree on them.
Value emitReshard(LocBuilder &b, Value shard, ArrayRef<int64_t> shape,
                  ShardingAttr from, ShardingAttr to, const Mesh &mesh,
                  int64_t rank);

} // namespace mlir::fp8

#endif // FP8_LIB_PARALLEL_RESHARD_H
