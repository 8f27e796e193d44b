//===- StackGuard.h - An error in place of a stack overflow -----*- C++ -*-===//

#ifndef FP8_LIB_PIPELINES_STACKGUARD_H
#define FP8_LIB_PIPELINES_STACKGUARD_H

namespace mlir::fp8 {

/// From now on, if the calling thread's stack runs out, the process says so as
/// `tool`, removes its unfinished files and exits with 1. Only for a `main`.
void exitOnStackOverflow(const char *tool);

} // namespace mlir::fp8

#endif // FP8_LIB_PIPELINES_STACKGUARD_H
