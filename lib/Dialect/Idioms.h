//===- Idioms.h - Pieces of IR that several stages write --------*- C++ -*-===//

#ifndef FP8_LIB_DIALECT_IDIOMS_H
#define FP8_LIB_DIALECT_IDIOMS_H

#include "fp8/Dialect/Builders.h"

namespace mlir::fp8 {

inline Value createZeros(LocBuilder &b, RankedTensorType type) {
  return createFill(b, type.getShape(), b.getZeroAttr(type.getElementType()));
}

/// In the body of a linalg op: the indices of its first `count` loops.
inline SmallVector<Value> createIndices(LocBuilder &b, size_t count) {
  return llvm::map_to_vector(llvm::seq(count), [&](size_t loop) -> Value {
    return linalg::IndexOp::create(b, loop);
  });
}

/// `scaled` with -1 in its block wherever one scale spans a dimension, even an
/// empty one.
inline Scaled markWholeDims(Scaled scaled) {
  if (!scaled.scales)
    return scaled;
  SmallVector<int64_t> block(scaled.block.asArrayRef());
  for (auto [extent, count] : llvm::zip(block, getShape(scaled.scales)))
    if (count == 1)
      extent = kWholeDim;
  scaled.block = DenseI64ArrayAttr::get(scaled.data.getContext(), block);
  return scaled;
}

} // namespace mlir::fp8

#endif // FP8_LIB_DIALECT_IDIOMS_H
