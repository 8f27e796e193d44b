//===- CpuMatmuls.cpp - Products as the CPU's GEMM runs them --------------===//

#include "Fusion/Matmuls.h"

namespace mlir::fp8 {

/// The GEMM takes f32 scales, for one row or for all of the matrix.
static Scaled fitScales(LocBuilder &b, Scaled matrix) {
  if (!matrix.scales)
    return matrix;
  matrix.scales = convertElements(b, matrix.scales, b.getF32Type());
  return variesByRow(matrix) || variesByDepth(matrix) ? repeatForRows(b, matrix)
                                                      : matrix;
}

static Scaled pack(LocBuilder &b, Scaled weight) {
  bool isHalved = weight.format && getBits(weight.format.getValue()) == 4;
  auto encoding = PackedAttr::get(b.getContext(), isHalved ? 4 : 0);
  weight.data =
      PackOp::create(b, getTensorType(weight.data).cloneWithEncoding(encoding),
                     weight.data, weight.format);
  return variesByDepth(weight) ? layOutScales(b, weight, ScaleLayout::Panels)
                               : weight;
}

Value multiplyOnCpu(LocBuilder &b, ScaledMatmulOp op, bool reusesWeight) {
  auto [lhs, rhs] = toMatrices(b, op);
  bool hasPow2Scales = hasMxScales(lhs) && hasMxScales(rhs);
  lhs = fitScales(b, lhs);
  rhs = fitScales(b, rhs);
  // The GEMM reads integers only packed.
  if ((reusesWeight || rhs.format) && getNumElements(rhs.data) > 0)
    rhs = pack(b, rhs);
  ScaledMatmulOp product =
      createProduct(b, op, {lhs, rhs}, getElementTypeOrSelf(op), op.getBias());
  product.setPow2Scales(hasPow2Scales);
  return product;
}

} // namespace mlir::fp8
