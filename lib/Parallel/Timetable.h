//===- Timetable.h - When each op runs for each microbatch ------*- C++ -*-===//

#ifndef FP8_LIB_PARALLEL_TIMETABLE_H
#define FP8_LIB_PARALLEL_TIMETABLE_H

#include "fp8/Dialect/Stages.h"

namespace mlir::fp8 {

struct Run {
  Operation *op;
  size_t microbatch;
};

/// Orders the runs of `ops` for `count` microbatches: one microbatch after
/// another, or over pipeline stages one-forward-one-backward.
std::vector<Run> orderRuns(func::FuncOp func, ArrayRef<Operation *> ops,
                           size_t count);

} // namespace mlir::fp8

#endif // FP8_LIB_PARALLEL_TIMETABLE_H
