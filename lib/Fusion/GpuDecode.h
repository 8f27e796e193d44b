//===- GpuDecode.h - Codes that cuBLASLt cannot multiply --------*- C++ -*-===//

#ifndef FP8_LIB_FUSION_GPUDECODE_H
#define FP8_LIB_FUSION_GPUDECODE_H

#include "Fusion/Matmuls.h"

namespace mlir::fp8 {

/// The f32 sums of a product with few tokens. Fusion makes one kernel of them
/// and of the decoding of the weight, which so never reaches memory.
Value createThinProduct(LocBuilder &b, const Matrices &matrices);

/// bf16 matrices, three times as deep, whose product is that of `matrices` to
/// 16 bits. Each value becomes a high and a low part, and only the product of
/// the two low parts is left out.
Matrices splitIntoBf16(LocBuilder &b, const Matrices &matrices);

/// Keeps the frozen 4-bit matrices that `func` decodes two codes to a byte.
void packFourBitWeights(func::FuncOp func);

} // namespace mlir::fp8

#endif // FP8_LIB_FUSION_GPUDECODE_H
