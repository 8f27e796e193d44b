//===- Matmuls.h - Scaled products as each target's library runs them -----===//

#ifndef FP8_LIB_FUSION_MATMULS_H
#define FP8_LIB_FUSION_MATMULS_H

#include "fp8/Dialect/Builders.h"
#include "fp8/Dialect/Options.h"

namespace mlir::fp8 {

/// The operands of result[M, N] = lhs[M, K] * rhs[N, K]^T. A block's extent is
/// -1 wherever there is just one block.
struct Matrices {
  Scaled lhs, rhs;
};

/// K includes any zeros that keep a block from spanning two sequences.
Matrices toMatrices(LocBuilder &b, ScaledMatmulOp op);

/// The product of `matrices`, as a part of the layer of `op`.
ScaledMatmulOp createProduct(LocBuilder &b, ScaledMatmulOp op,
                             const Matrices &matrices, Type elementType,
                             Value bias);

inline bool variesByRow(const Scaled &matrix) {
  return matrix.scales && matrix.block[0] != kWholeDim;
}

inline bool variesByDepth(const Scaled &matrix) {
  return matrix.scales && matrix.block[1] != kWholeDim;
}

inline bool hasMxScales(const Scaled &matrix) {
  return matrix.scales && !getElementTypeOrSelf(matrix.scales).isF32();
}

/// `matrix`, which has scales, in blocks that are one row high.
Scaled repeatForRows(LocBuilder &b, const Scaled &matrix);

/// `matrix` with its scales and zero points in `layout`.
Scaled layOutScales(LocBuilder &b, Scaled matrix, ScaleLayout layout);

/// The result of `op` as [M, N].
Value multiplyOnCpu(LocBuilder &b, ScaledMatmulOp op, bool reusesWeight);
Value multiplyOnGpu(LocBuilder &b, ScaledMatmulOp op, Target target);

} // namespace mlir::fp8

#endif // FP8_LIB_FUSION_MATMULS_H
