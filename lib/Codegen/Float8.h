//===- Float8.h - Converting between float8 and f32 -------------*- C++ -*-===//
//
// All take and give scalars or vectors alike. Codes are i8.
//
//===----------------------------------------------------------------------===//

#ifndef FP8_LIB_CODEGEN_FLOAT8_H
#define FP8_LIB_CODEGEN_FLOAT8_H

#include "fp8/Dialect/Builders.h"

namespace mlir::fp8 {

/// By integer arithmetic. Encoding saturates, and gives the GPU's code for NaN.
Value encodeInSoftware(LocBuilder &b, Value values, FloatType format);
Value decodeInSoftware(LocBuilder &b, Value codes, FloatType format);

/// By the conversion instructions of sm_89 and later, for e4m3 and e5m2.
Value encodeOnGpu(LocBuilder &b, Value values, FloatType format);
Value decodeOnGpu(LocBuilder &b, Value codes, FloatType format);

/// Converts bytes, a vector or a scalar of them, to f32.
Value widenBytesOnGpu(LocBuilder &b, Value bytes, bool isSigned);

} // namespace mlir::fp8

#endif // FP8_LIB_CODEGEN_FLOAT8_H
