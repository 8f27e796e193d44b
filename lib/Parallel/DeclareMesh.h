//===- DeclareMesh.h - Writes the mesh into the module ----------*- C++ -*-===//

#ifndef FP8_LIB_PARALLEL_DECLAREMESH_H
#define FP8_LIB_PARALLEL_DECLAREMESH_H

#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {

/// Declares the mesh that `text` gives, unless the module has that one already,
/// and puts an axis of microbatches before its others.
LogicalResult declareMesh(ModuleOp module, StringRef text,
                          int64_t microbatches);

} // namespace mlir::fp8

#endif // FP8_LIB_PARALLEL_DECLAREMESH_H
