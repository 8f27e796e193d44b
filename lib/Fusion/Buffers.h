//===- Buffers.h - How a kernel sees its tensors ----------------*- C++ -*-===//

#ifndef FP8_LIB_FUSION_BUFFERS_H
#define FP8_LIB_FUSION_BUFFERS_H

#include "fp8/Dialect/Builders.h"
#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {

/// Starts a kernel that takes a buffer for each of `tensors`, and leaves `b` in
/// its body.
func::FuncOp enterKernel(LocBuilder &b, ArrayRef<Value> tensors);

/// Between a tensor's element, of `type`, and that of `getBufferType`.
Value toBufferElement(LocBuilder &b, Value element);
Value fromBufferElement(LocBuilder &b, Value stored, Type type);

/// Where in its buffer `op` reads, given the values of its `indices`. One that
/// comes from data is clamped, so no input reads out of bounds.
Value emitPosition(LocBuilder &b, tensor::ExtractOp op, ValueRange indices);

} // namespace mlir::fp8

#endif // FP8_LIB_FUSION_BUFFERS_H
