//===- GpuMatmuls.cpp - Products as cuBLASLt runs them --------------------===//

#include "Fusion/Matmuls.h"
#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {
namespace {

/// What cuBLASLt wants float8 extents to be multiples of.
constexpr int64_t kCublasMultiple = 16;

class Legalizer {
public:
  Legalizer(LocBuilder &b, ScaledMatmulOp op, const Matrices &matrices)
      : op(op), b(b), lhs(matrices.lhs), rhs(matrices.rhs) {}

  Value run(Target target) {
    for (Scaled *matrix : {&lhs, &rhs}) {
      if (variesByDepth(*matrix)) {
        reportNote(op, "its scales change along the sum, so an operand is "
                       "widened to f32");
        *matrix = widen(*matrix);
      } else if (matrix->scales) {
        matrix->scales = convertElements(b, matrix->scales, b.getF32Type());
        if (variesByRow(*matrix))
          *matrix = repeatForRows(b, *matrix);
      }
    }
    Type left = getElementTypeOrSelf(lhs.data);
    Type right = getElementTypeOrSelf(rhs.data);
    bool isNarrow = isFloat8(left) && isFloat8(right) &&
                    !(isa<Float8E5M2Type>(left) && isa<Float8E5M2Type>(right));
    if (!isNarrow &&
        (isFloat8(left) || left != right || lhs.scales || rhs.scales)) {
      reportNote(op, "cuBLASLt has no product of these operands, so they are "
                     "widened to f32");
      lhs = widen(lhs);
      rhs = widen(rhs);
      left = b.getF32Type();
    }

    Type result = getResultType();
    bool byRow = variesByRow(lhs) || variesByRow(rhs);
    bool lacksScales = byRow && target.computeCapability != 90;
    if (lacksScales)
      reportNote(op, "cuBLASLt has no row scales on " + target.str() +
                         ", so a kernel applies them");
    // With float8 operands and an f32 result, it takes only a bf16 bias.
    bool needsEpilogue =
        lacksScales || (isNarrow ? result.isF32() && op.getBias()
                                 : result != left && !result.isF32());

    Scaled laterLhs, laterRhs;
    if (lacksScales) {
      laterLhs = std::exchange(lhs, {lhs.data});
      laterRhs = std::exchange(rhs, {rhs.data});
    } else if (byRow) {
      lhs = withRowScales(lhs);
      rhs = withRowScales(rhs);
    }
    Type type = needsEpilogue ? b.getF32Type() : result;
    Value bias = needsEpilogue ? nullptr : op.getBias();
    Value sums = isNarrow ? multiplyPadded(type, bias) : multiply(type, bias);
    return needsEpilogue ? finish(sums, laterLhs, laterRhs) : sums;
  }

private:
  Type getResultType() { return op.getType().getElementType(); }

  Scaled widen(const Scaled &matrix) {
    return {createDequantize(b, matrix, b.getF32Type())};
  }

  Scaled withRowScales(const Scaled &matrix) {
    if (matrix.scales)
      return repeatForRows(b, matrix);
    return {matrix.data,
            createFill(b, {getShape(matrix.data)[0], 1}, b.getF32FloatAttr(1)),
            b.getDenseI64ArrayAttr({1, kWholeDim})};
  }

  Value multiply(Type elementType, Value bias) {
    return createProduct(b, op, {lhs, rhs}, elementType, bias);
  }

  Value multiplyPadded(Type elementType, Value bias) {
    int64_t m = getShape(lhs.data)[0], n = getShape(rhs.data)[0];
    int64_t k = getShape(lhs.data)[1];
    int64_t paddedN = llvm::alignTo(n, kCublasMultiple);
    int64_t paddedK = llvm::alignTo(k, kCublasMultiple);
    if (paddedN != n || paddedK != k)
      reportNote(op,
                 "cuBLASLt wants multiples of 16, so its operands are padded");
    lhs.data = createPad(b, lhs.data, {m, paddedK});
    rhs.data = createPad(b, rhs.data, {paddedN, paddedK});
    if (variesByRow(rhs))
      rhs.scales = createPad(b, rhs.scales, {paddedN, 1});
    if (bias)
      bias = createPad(b, bias, paddedN);
    return createTrim(b, multiply(elementType, bias), {m, n});
  }

  /// Applies the scales and the bias to f32 `sums`, and rounds them.
  Value finish(Value sums, const Scaled &left, const Scaled &right) {
    AffineExpr row = b.getAffineDimExpr(0), column = b.getAffineDimExpr(1);
    AffineExpr zero = b.getAffineConstantExpr(0);
    auto getMap = [&](ArrayRef<AffineExpr> indices) {
      return AffineMap::get(2, 0, indices, b.getContext());
    };
    SmallVector<Access> inputs{sums};
    for (auto [matrix, index] :
         {std::pair(left, row), std::pair(right, column)})
      if (matrix.scales)
        inputs.emplace_back(matrix.scales,
                            getMap({variesByRow(matrix) ? index : zero, zero}));
    size_t numScales = inputs.size() - 1;
    if (op.getBias())
      inputs.emplace_back(op.getBias(), getMap(column));

    return createMap(
        b, getTensorType(sums).clone(getResultType()), inputs,
        [&](LocBuilder &b, ValueRange elements) {
          Value scale = arith::ConstantOp::create(b, b.getF32FloatAttr(1));
          for (Value factor : elements.slice(1, numScales))
            scale = b.createOrFold<arith::MulFOp>(factor, scale);
          Value sum = b.createOrFold<arith::MulFOp>(elements[0], scale);
          if (op.getBias())
            sum = arith::AddFOp::create(
                b, sum, convertFloat(b, elements.back(), b.getF32Type()));
          return convertFloat(b, sum, getResultType());
        });
  }

  ScaledMatmulOp op;
  LocBuilder &b;
  Scaled lhs, rhs;
};

} // namespace

Value multiplyOnGpu(LocBuilder &b, ScaledMatmulOp op, Target target) {
  return Legalizer(b, op, toMatrices(b, op)).run(target);
}

} // namespace mlir::fp8
