//===- Overwrite.h - The kernel that writes a run of a tensor ---*- C++ -*-===//

#ifndef FP8_LIB_FUSION_OVERWRITE_H
#define FP8_LIB_FUSION_OVERWRITE_H

#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {

/// It takes the update, the position and the result, of which it writes only
/// the run. No generic can say that, so nothing fuses with it.
OwningOpRef<func::FuncOp> createOverwriteKernel(OverwriteOp op);

} // namespace mlir::fp8

#endif // FP8_LIB_FUSION_OVERWRITE_H
