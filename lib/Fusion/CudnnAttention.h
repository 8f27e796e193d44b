//===- CudnnAttention.h - Attention as cuDNN runs it ------------*- C++ -*-===//

#ifndef FP8_LIB_FUSION_CUDNNATTENTION_H
#define FP8_LIB_FUSION_CUDNNATTENTION_H

#include "fp8/Dialect/Builders.h"
#include "fp8/Dialect/Options.h"

namespace mlir::fp8 {

/// Rewrites `op` into what cuDNN takes, and returns an empty string; or leaves
/// it, and returns why cuDNN cannot.
std::string fitToCudnn(AttentionOp op, Target target);
std::string fitToCudnn(AttentionGradOp op, Target target);

/// Why cuDNN cannot take `op`, or nothing.
std::string findCudnnObstacle(AttentionGradOp op, Target target);

} // namespace mlir::fp8

#endif // FP8_LIB_FUSION_CUDNNATTENTION_H
