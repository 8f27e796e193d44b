//===- DeferredSums.h - Which ops may run on partial sums -------*- C++ -*-===//

#ifndef FP8_LIB_PARALLEL_DEFERREDSUMS_H
#define FP8_LIB_PARALLEL_DEFERREDSUMS_H

#include "Parallel/Layout.h"

namespace mlir::fp8 {

/// The axes over which `op` can put off summing its operands, which it must
/// then take as `shardings` has them.
ArrayRef<StringAttr>
findDeferredSum(Operation *op, const ShardingRule &rule, const Layout &layout,
                const DenseMap<Value, ShardingAttr> &shardings);

} // namespace mlir::fp8

#endif // FP8_LIB_PARALLEL_DEFERREDSUMS_H
