//===- Ops.h - The fp8 dialect ----------------------------------*- C++ -*-===//

#ifndef FP8_DIALECT_OPS_H
#define FP8_DIALECT_OPS_H

#include "fp8/Dialect/Mesh.h"
#include "fp8/Dialect/ShardingRule.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlir::fp8 {

class Tape;

/// The block extent that spans a dimension.
constexpr int64_t kWholeDim = -1;

/// A tensor and what it takes to read it. All but `data` may be null.
struct Scaled {
  Value data;
  Value scales;
  DenseI64ArrayAttr block;
  Value zeroPoints;
  IntegerFormatAttr format;
  /// Null for row-major scales, which all are until matmuls are legalized.
  ScaleLayoutAttr layout;
};

constexpr unsigned getBits(IntegerFormat format) {
  return format == IntegerFormat::SI8 || format == IntegerFormat::UI8 ? 8 : 4;
}

constexpr bool isSigned(IntegerFormat format) {
  return format == IntegerFormat::SI8 || format == IntegerFormat::SI4;
}

inline RankedTensorType getTensorType(Value value) {
  return cast<RankedTensorType>(value.getType());
}

inline ArrayRef<int64_t> getShape(Value value) {
  return getTensorType(value).getShape();
}

inline int64_t getNumElements(Value value) {
  return getTensorType(value).getNumElements();
}

inline bool isFloat8(Type type) {
  return isa<Float8E4M3FNType, Float8E5M2Type, Float8E4M3FNUZType,
             Float8E5M2FNUZType>(type);
}

/// Whether ranks can combine partial values of this element type.
bool isCombinable(Type type);

/// The largest finite value of a float type.
float getLargestValue(Type format);

/// One element for each block of `shape`.
SmallVector<int64_t> getScaleShape(ArrayRef<int64_t> shape,
                                   ArrayRef<int64_t> block);

/// The shape in which `layout` holds the scales of `rows` x `groups` blocks.
SmallVector<int64_t> getLayoutShape(ScaleLayout layout, int64_t rows,
                                    int64_t groups);

/// Checks that `scaled` has a scale for each block, or no scales at all.
LogicalResult verifyScales(Operation *op, const Scaled &scaled);

/// Checks that `codes` have a format just if they are integers.
LogicalResult verifyFormat(Operation *op, Value codes,
                           IntegerFormatAttr format);

} // namespace mlir::fp8

#include "fp8/Dialect/Dialect.h.inc"
#include "fp8/Dialect/Interfaces.h.inc"

#define GET_ATTRDEF_CLASSES
#include "fp8/Dialect/Attributes.h.inc"

#define GET_OP_CLASSES
#include "fp8/Dialect/Ops.h.inc"

namespace mlir::fp8 {

/// Whether a product sums over `dim` of its left or right operand.
bool isContracted(Product product, bool isLhs, unsigned dim, unsigned rank);

/// The element type of what travels on a wire other than `none`.
FloatType getWireType(MLIRContext *context, Wire wire);

/// The tensor whose memory `value` is, and the ops that use that memory.
Value stripViews(Value value);
SmallVector<OpOperand *> getUsesThroughViews(Value value);

/// The same two for scheduled functions, in which a launch's result is also the
/// memory of the tensor that it overwrites.
Value getStorage(Value value);
SmallVector<OpOperand *> getUsesOfStorage(Value value);

/// Whether the runtime executes `op` as it stands.
bool isStep(Operation *op);

} // namespace mlir::fp8

#endif // FP8_DIALECT_OPS_H
