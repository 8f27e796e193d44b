//===- InPlace.h - Kernels that store at computed positions -----*- C++ -*-===//
//
// No generic can say what these do, so nothing fuses with them. Each takes two
// tensors and then its result, of which it changes only a part.
//
//===----------------------------------------------------------------------===//

#ifndef FP8_LIB_FUSION_INPLACE_H
#define FP8_LIB_FUSION_INPLACE_H

#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {

/// Takes the update and the position.
OwningOpRef<func::FuncOp> createOverwriteKernel(OverwriteOp op);

/// Takes the rows and their ids, and adds them to the table.
OwningOpRef<func::FuncOp> createScatterKernel(EmbeddingGradOp op);

} // namespace mlir::fp8

#endif // FP8_LIB_FUSION_INPLACE_H
