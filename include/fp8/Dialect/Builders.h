//===- Builders.h - Short ways to build tensor ops --------------*- C++ -*-===//

#ifndef FP8_DIALECT_BUILDERS_H
#define FP8_DIALECT_BUILDERS_H

#include "fp8/Dialect/Ops.h"

namespace mlir::fp8 {

using LocBuilder = ImplicitLocOpBuilder;

/// Computes one element from those of the inputs.
using ElementFn = function_ref<Value(LocBuilder &, ValueRange)>;

/// A tensor as a linalg op reads it. A null map is the identity.
struct Access {
  Access(Value tensor, AffineMap map = {}) : tensor(tensor), map(map) {}
  Value tensor;
  AffineMap map;
};

Value createIndex(LocBuilder &b, int64_t value);
Value createF32(LocBuilder &b, float value);
Value createEmpty(LocBuilder &b, RankedTensorType type);
Value createFill(LocBuilder &b, ArrayRef<int64_t> shape, TypedAttr value);

/// A linalg.generic with a parallel loop for each dimension of `type`.
Value createMap(LocBuilder &b, RankedTensorType type, ArrayRef<Access> inputs,
                ElementFn element);

/// Folds `input` into `init` over the dimensions in `reduced`.
Value createReduce(LocBuilder &b, Value input, Value init,
                   ArrayRef<int64_t> reduced, arith::AtomicRMWKind kind);

/// Converts a tensor between float types.
Value convertElements(LocBuilder &b, Value tensor, Type elementType);

/// The type of `like`, be it scalar or shaped, with other elements.
Type withElements(Value like, Type element);

/// A constant of the shape of `like`.
Value createSplat(LocBuilder &b, Value like, TypedAttr value);

/// Converts a scalar or vector between float types, rounding at most once. e8m0
/// can only be widened.
Value convertFloat(LocBuilder &b, Value value, Type elementType);

// The rest build nothing if nothing would change.

/// By collapsing and expanding, which have sharding rules.
Value createReshape(LocBuilder &b, Value input, ArrayRef<int64_t> shape);

/// Dimension i of the result is dimension `permutation[i]` of `input`.
Value createPermute(LocBuilder &b, Value input, ArrayRef<int64_t> permutation);

/// The same two for local tensors. A transpose that leaves the elements in
/// their order is a view.
Value createView(LocBuilder &b, Value input, ArrayRef<int64_t> shape);
Value createTranspose(LocBuilder &b, Value input,
                      ArrayRef<int64_t> permutation);

/// `run` of one dimension, and all of the others.
Value createSlice(LocBuilder &b, Value input, unsigned dim, Interval run);

/// Appends zeros, or drops elements, at the end of each dimension.
Value createPad(LocBuilder &b, Value input, ArrayRef<int64_t> shape);
Value createTrim(LocBuilder &b, Value input, ArrayRef<int64_t> shape);

/// Reads, at each element of a tensor, the scale of its block.
Access accessScales(const Scaled &scaled);

/// The scales and zero points of `scaled`, those that it has.
SmallVector<Access> accessParameters(const Scaled &scaled);

/// (code - zero point) × scale, in f32. `parameters` are the elements of
/// `accessParameters`.
Value decodeElement(LocBuilder &b, Value code, ValueRange parameters,
                    IntegerFormatAttr format);

/// `scaled` as plain floats of `elementType`.
Value createDequantize(LocBuilder &b, const Scaled &scaled, Type elementType);

/// `scaled` with `change` applied to its data, scales and zero points.
Scaled mapTensors(Scaled scaled, function_ref<Value(Value)> change);

/// The same, but for its data.
Scaled mapParameters(Scaled scaled, function_ref<Value(Value)> change);

} // namespace mlir::fp8

#endif // FP8_DIALECT_BUILDERS_H
