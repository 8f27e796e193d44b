//===- Cooperate.h - What GPU threads do together ---------------*- C++ -*-===//

#ifndef FP8_LIB_CODEGEN_GPU_COOPERATE_H
#define FP8_LIB_CODEGEN_GPU_COOPERATE_H

#include "fp8/Dialect/Builders.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::fp8 {

constexpr int64_t kWarpSize = 32;

/// Folds `value` over each aligned team of `teamSize` threads, a power of two,
/// and gives every member the same result. The whole block must get here.
Value foldOverTeam(LocBuilder &b, gpu::GPUFuncOp kernel, int64_t blockSize,
                   int64_t teamSize, arith::AtomicRMWKind kind, Value value);

/// Whether this block is the last of `blocks` to get here; if so, it sees all
/// that they wrote. Adds the kernel's scratch argument, a counter.
Value electLastBlock(LocBuilder &b, gpu::GPUFuncOp kernel, int64_t blocks);

} // namespace mlir::fp8

#endif // FP8_LIB_CODEGEN_GPU_COOPERATE_H
