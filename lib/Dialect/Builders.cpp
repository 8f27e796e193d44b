//===- Builders.cpp - Short ways to build tensor ops ----------------------===//

#include "fp8/Dialect/Builders.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::fp8 {

Value createIndex(LocBuilder &b, int64_t value) {
  return arith::ConstantIndexOp::create(b, value);
}

Value createF32(LocBuilder &b, float value) {
  return arith::ConstantOp::create(b, b.getF32FloatAttr(value));
}

Value createEmpty(LocBuilder &b, RankedTensorType type) {
  return tensor::EmptyOp::create(b, type.getShape(), type.getElementType());
}

Value createFill(LocBuilder &b, ArrayRef<int64_t> shape, TypedAttr value) {
  Value scalar = arith::ConstantOp::create(b, value);
  Value empty = tensor::EmptyOp::create(b, shape, value.getType());
  return linalg::FillOp::create(b, scalar, empty).getResult(0);
}

Value createMap(LocBuilder &b, RankedTensorType type, ArrayRef<Access> inputs,
                ElementFn element) {
  AffineMap identity = b.getMultiDimIdentityMap(type.getRank());
  SmallVector<Value> tensors;
  SmallVector<AffineMap> maps;
  for (const Access &input : inputs) {
    tensors.push_back(input.tensor);
    maps.push_back(input.map ? input.map : identity);
  }
  maps.push_back(identity);
  SmallVector<utils::IteratorType> loops(type.getRank(),
                                         utils::IteratorType::parallel);
  return linalg::GenericOp::create(
             b, type, tensors, createEmpty(b, type), maps, loops,
             [&](OpBuilder &nested, Location loc, ValueRange arguments) {
               LocBuilder body(loc, nested);
               linalg::YieldOp::create(body,
                                       element(body, arguments.drop_back()));
             })
      .getResult(0);
}

Value createReduce(LocBuilder &b, Value input, Value init,
                   ArrayRef<int64_t> reduced, arith::AtomicRMWKind kind) {
  AffineMap identity = b.getMultiDimIdentityMap(getShape(input).size());
  SmallVector<utils::IteratorType> loops(identity.getNumDims(),
                                         utils::IteratorType::parallel);
  for (int64_t dim : reduced)
    loops[dim] = utils::IteratorType::reduction;
  return linalg::GenericOp::create(
             b, init.getType(), input, init,
             ArrayRef{identity, identity.dropResults(reduced)}, loops,
             [&](OpBuilder &body, Location loc, ValueRange arguments) {
               linalg::YieldOp::create(body, loc,
                                       arith::getReductionOp(kind, body, loc,
                                                             arguments[1],
                                                             arguments[0]));
             })
      .getResult(0);
}

Value convertElements(LocBuilder &b, Value tensor, Type elementType) {
  if (getElementTypeOrSelf(tensor) == elementType)
    return tensor;
  return createMap(b, getTensorType(tensor).clone(elementType), {tensor},
                   [&](LocBuilder &b, ValueRange in) {
                     return convertFloat(b, in[0], elementType);
                   });
}

Type withElements(Value like, Type element) {
  auto shaped = dyn_cast<ShapedType>(like.getType());
  return shaped ? shaped.clone(element) : element;
}

Value createSplat(LocBuilder &b, Value like, TypedAttr value) {
  if (auto shaped = dyn_cast<ShapedType>(withElements(like, value.getType())))
    value = DenseElementsAttr::get(shaped, value);
  return arith::ConstantOp::create(b, value);
}

/// Spelled out, as upstream folds e8m0's NaN to infinity.
static Value widenE8M0(LocBuilder &b, Value in) {
  auto word = [&](int32_t bits) {
    return createSplat(b, in, b.getI32IntegerAttr(bits));
  };
  Value code = arith::ExtUIOp::create(
      b, withElements(in, b.getI32Type()),
      arith::BitcastOp::create(b, withElements(in, b.getI8Type()), in));
  // A code is an exponent field. The two extremes need a mantissa bit as well.
  Value bits = arith::ShLIOp::create(b, code, word(23));
  for (auto [extreme, special] :
       {std::pair(0, 0x00400000), std::pair(0xFF, 0x7FC00000)})
    bits = arith::SelectOp::create(
        b,
        arith::CmpIOp::create(b, arith::CmpIPredicate::eq, code, word(extreme)),
        word(special), bits);
  return arith::BitcastOp::create(b, withElements(in, b.getF32Type()), bits);
}

Value convertFloat(LocBuilder &b, Value value, Type elementType) {
  Type from = getElementTypeOrSelf(value),
       to = withElements(value, elementType);
  if (from == elementType)
    return value;
  if (isa<Float8E8M0FNUType>(from))
    return convertFloat(b, widenE8M0(b, value), elementType);
  if (from.getIntOrFloatBitWidth() < elementType.getIntOrFloatBitWidth())
    return arith::ExtFOp::create(b, to, value);
  if (from.getIntOrFloatBitWidth() == elementType.getIntOrFloatBitWidth())
    value = convertFloat(b, value, b.getF32Type());
  return arith::TruncFOp::create(b, to, value);
}

Value createReshape(LocBuilder &b, Value input, ArrayRef<int64_t> shape) {
  RankedTensorType from = getTensorType(input), to = from.clone(shape);
  if (from == to)
    return input;
  if (from.getNumElements() == 0)
    return createEmpty(b, to);
  auto groups = getReassociationIndicesForReshape(from, to);
  if (!groups)
    return createReshape(b, createReshape(b, input, from.getNumElements()),
                         shape);
  if (from.getRank() > to.getRank())
    return tensor::CollapseShapeOp::create(b, to, input, *groups);
  return tensor::ExpandShapeOp::create(b, to, input, *groups);
}

Value createPermute(LocBuilder &b, Value input, ArrayRef<int64_t> permutation) {
  if (isIdentityPermutation(permutation))
    return input;
  Value empty = createEmpty(b, getTensorType(input).clone(applyPermutation(
                                   getShape(input), permutation)));
  return linalg::TransposeOp::create(b, input, empty, permutation)
      ->getResult(0);
}

Value createView(LocBuilder &b, Value input, ArrayRef<int64_t> shape) {
  return b.createOrFold<ViewOp>(getTensorType(input).clone(shape), input);
}

Value createTranspose(LocBuilder &b, Value input,
                      ArrayRef<int64_t> permutation) {
  SmallVector<int64_t> shape = applyPermutation(getShape(input), permutation);
  auto moved = llvm::filter_to_vector(
      permutation, [&](int64_t dim) { return getShape(input)[dim] != 1; });
  if (llvm::is_sorted(moved))
    return createView(b, input, shape);
  if (auto earlier = input.getDefiningOp<linalg::TransposeOp>())
    return createTranspose(
        b, earlier.getInput(),
        applyPermutation(earlier.getPermutation(), permutation));
  return createPermute(b, input, permutation);
}

Value createPad(LocBuilder &b, Value input, ArrayRef<int64_t> shape) {
  RankedTensorType type = getTensorType(input);
  if (type.getShape() == shape)
    return input;
  SmallVector<OpFoldResult> low(shape.size(), b.getIndexAttr(0)), high;
  for (auto [padded, extent] : llvm::zip_equal(shape, type.getShape()))
    high.push_back(b.getIndexAttr(padded - extent));
  Value zero =
      arith::ConstantOp::create(b, b.getZeroAttr(type.getElementType()));
  return tensor::PadOp::create(b, type.clone(shape), input, low, high, zero);
}

static Value createBox(LocBuilder &b, Value input, ArrayRef<int64_t> offsets,
                       ArrayRef<int64_t> shape) {
  // No offset lies within an empty tensor, so it cannot be sliced.
  if (getShape(input) == shape || getNumElements(input) == 0)
    return createView(b, input, shape);
  SmallVector<OpFoldResult> strides(shape.size(), b.getIndexAttr(1));
  return tensor::ExtractSliceOp::create(
      b, input, getAsIndexOpFoldResult(b.getContext(), offsets),
      getAsIndexOpFoldResult(b.getContext(), shape), strides);
}

Value createSlice(LocBuilder &b, Value input, unsigned dim, Interval run) {
  SmallVector<int64_t> shape(getShape(input)), offsets(shape.size());
  offsets[dim] = run.begin;
  shape[dim] = run.size;
  return createBox(b, input, offsets, shape);
}

Value createTrim(LocBuilder &b, Value input, ArrayRef<int64_t> shape) {
  return createBox(b, input, SmallVector<int64_t>(shape.size()), shape);
}

Access accessScales(const Scaled &scaled) {
  MLIRContext *context = scaled.data.getContext();
  SmallVector<AffineExpr> indices;
  for (auto [dim, size] : llvm::enumerate(scaled.block.asArrayRef()))
    indices.push_back(getShape(scaled.scales)[dim] == 1
                          ? getAffineConstantExpr(0, context)
                          : getAffineDimExpr(dim, context).floorDiv(size));
  return {scaled.scales, AffineMap::get(indices.size(), 0, indices, context)};
}

SmallVector<Access> accessParameters(const Scaled &scaled) {
  SmallVector<Access> parameters;
  for (Value tensor : {scaled.scales, scaled.zeroPoints})
    if (tensor)
      parameters.emplace_back(tensor, accessScales(scaled).map);
  return parameters;
}

Value decodeElement(LocBuilder &b, Value code, ValueRange parameters,
                    IntegerFormatAttr format) {
  Type f32 = b.getF32Type();
  auto widen = [&](Value element) -> Value {
    if (!format)
      return convertFloat(b, element, f32);
    if (isSigned(format.getValue()))
      return arith::SIToFPOp::create(b, f32, element);
    return arith::UIToFPOp::create(b, f32, element);
  };
  Value value = widen(code);
  if (parameters.size() > 1)
    value = arith::SubFOp::create(b, value, widen(parameters[1]));
  if (parameters.empty())
    return value;
  return arith::MulFOp::create(b, value, convertFloat(b, parameters[0], f32));
}

Value createDequantize(LocBuilder &b, const Scaled &scaled, Type elementType) {
  return b.createOrFold<DequantizeOp>(elementType, scaled);
}

Scaled mapParameters(Scaled scaled, function_ref<Value(Value)> change) {
  Value data = std::exchange(scaled.data, {});
  scaled = mapTensors(scaled, change);
  scaled.data = data;
  return scaled;
}

Scaled mapTensors(Scaled scaled, function_ref<Value(Value)> change) {
  for (Value *tensor : {&scaled.data, &scaled.scales, &scaled.zeroPoints})
    if (*tensor)
      *tensor = change(*tensor);
  return scaled;
}

} // namespace mlir::fp8
