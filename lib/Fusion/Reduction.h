//===- Reduction.h - The sizes and direction of a reduction -----*- C++ -*-===//

#ifndef FP8_LIB_FUSION_REDUCTION_H
#define FP8_LIB_FUSION_REDUCTION_H

#include "fp8/Dialect/Analysis.h"

namespace mlir::fp8 {

/// A shorter loop over lanes would leave most of a vector idle.
constexpr int64_t kFewestLanes = 8;

/// How many elements `op` combines into each of its results; 1 for a map.
int64_t getReducedCount(linalg::GenericOp op);

/// Whether `op` is best folded across lanes: its order is free, and it runs
/// along its input's memory. Otherwise each lane loops for a result of its own.
bool foldsAcrossLanes(linalg::GenericOp op);

/// With more tokens, tensor cores beat a kernel of ours, even though the weight
/// must first be decoded into memory for them.
constexpr int64_t kFewTokens = 8;

/// Whether `op` folds products, which it allows to stay unrounded, into a
/// matrix of [few tokens, features].
bool isThinProduct(linalg::GenericOp op);

} // namespace mlir::fp8

#endif // FP8_LIB_FUSION_REDUCTION_H
