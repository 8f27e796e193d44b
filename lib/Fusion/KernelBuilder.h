//===- KernelBuilder.h - Writes a fusion as scalar code ---------*- C++ -*-===//

#ifndef FP8_LIB_FUSION_KERNELBUILDER_H
#define FP8_LIB_FUSION_KERNELBUILDER_H

#include "Fusion/Fusion.h"

namespace mlir::fp8 {

/// Emits the loop over `fusion`'s rows. `buffers` holds the memref of each
/// tensor that it reads from outside, and of each result that it must store.
void emitFusion(LocBuilder &b, const Fusion &fusion,
                const DenseSet<Operation *> &inlined,
                const DenseMap<Value, Value> &buffers);

} // namespace mlir::fp8

#endif // FP8_LIB_FUSION_KERNELBUILDER_H
