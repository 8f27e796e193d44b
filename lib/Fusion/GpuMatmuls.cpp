//===- GpuMatmuls.cpp - Products as cuBLASLt runs them --------------------===//

#include "Fusion/GpuDecode.h"
#include "Fusion/Reduction.h"
#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {
namespace {

/// What cuBLASLt wants float8 extents to be multiples of.
constexpr int64_t kCublasMultiple = 16;

/// One of cuBLASLt's ways to scale blocks along the sum.
struct BlockMode {
  int64_t depth;
  /// What M and K must be multiples of.
  int64_t rowMultiple, depthMultiple;
  ScaleLayout layout;
};

constexpr BlockMode kHopperBlocks{128, 8, kCublasMultiple,
                                  ScaleLayout::DepthMajor};
constexpr BlockMode kMxBlocks{32, 1, 32, ScaleLayout::Tiles};

/// Padding shallow blocks to a mode's depth may multiply the work by this.
constexpr int64_t kMostStretch = 8;

/// `matrix`, with zeros after each block that make it `depth` deep.
Scaled stretchBlocks(LocBuilder &b, Scaled matrix, int64_t depth) {
  int64_t rows = getShape(matrix.data)[0], size = matrix.block[1];
  int64_t groups = getShape(matrix.scales)[1];
  if (size == depth)
    return matrix;
  Value blocks = createView(b, createPad(b, matrix.data, {rows, groups * size}),
                            {rows, groups, size});
  matrix.data = createView(b, createPad(b, blocks, {rows, groups, depth}),
                           {rows, groups * depth});
  matrix.block = b.getDenseI64ArrayAttr({matrix.block[0], depth});
  return matrix;
}

Scaled padMatrix(LocBuilder &b, Scaled matrix, ArrayRef<int64_t> shape) {
  matrix.data = createPad(b, matrix.data, shape);
  if (matrix.scales)
    matrix.scales =
        createPad(b, matrix.scales, getScaleShape(shape, matrix.block));
  return matrix;
}

class Legalizer {
public:
  Legalizer(LocBuilder &b, ScaledMatmulOp op, Target target,
            const Matrices &matrices)
      : op(op), b(b), target(target), lhs(matrices.lhs), rhs(matrices.rhs) {}

  Value run() {
    bool isThin = m <= kFewTokens;
    if (getNumElements(lhs.data) == 0 || getNumElements(rhs.data) == 0) {
      if (lhs.scales || rhs.scales ||
          getElementTypeOrSelf(lhs.data) != getElementTypeOrSelf(rhs.data))
        widenBoth(b.getF32Type());
    } else if (isWeightOnly()) {
      if (isThin)
        return finish(createThinProduct(b, {lhs, rhs}));
      rhs = widen(rhs, getElementTypeOrSelf(lhs.data));
    } else if (variesByDepth(lhs) || variesByDepth(rhs)) {
      if (const BlockMode *mode = findBlockMode())
        return multiplyInBlocks(*mode);
      if (isThin) {
        noteMissingMode("one kernel decodes and multiplies");
        return finish(createThinProduct(b, {lhs, rhs}));
      }
      widenBlocks();
    }
    return multiplyWhole();
  }

private:
  Type getResultType() { return op.getType().getElementType(); }

  bool isWeightOnly() {
    return !lhs.scales && !isFloat8(getElementTypeOrSelf(lhs.data)) &&
           (rhs.scales ||
            getElementTypeOrSelf(rhs.data).getIntOrFloatBitWidth() == 8);
  }

  /// Whether cuBLASLt multiplies the codes as they are.
  bool isNarrow() {
    Type left = getElementTypeOrSelf(lhs.data);
    Type right = getElementTypeOrSelf(rhs.data);
    return isFloat8(left) && isFloat8(right) &&
           !(isa<Float8E5M2Type>(left) && isa<Float8E5M2Type>(right));
  }

  /// Null if the target has none that fits.
  const BlockMode *findBlockMode() {
    if (!isNarrow() || !variesByDepth(lhs) || !variesByDepth(rhs) ||
        lhs.block[1] != rhs.block[1] || hasMxScales(lhs) != hasMxScales(rhs))
      return nullptr;
    bool isMx = hasMxScales(lhs);
    const BlockMode &mode = isMx ? kMxBlocks : kHopperBlocks;
    bool fits = target.computeCapability == (isMx ? 100 : 90) &&
                lhs.block[1] <= mode.depth &&
                lhs.block[1] * kMostStretch >= mode.depth;
    return fits ? &mode : nullptr;
  }

  void noteMissingMode(const Twine &route) {
    reportNote(op, "cuBLASLt has no scales for its blocks on " + target.str() +
                       ", so " + route);
  }

  Value multiplyInBlocks(const BlockMode &mode) {
    if (lhs.block[1] != mode.depth)
      reportNote(op, "cuBLASLt wants blocks of " + Twine(mode.depth) +
                         ", so its blocks of " + Twine(lhs.block[1]) +
                         " are padded");
    bool hasTiles = &mode == &kHopperBlocks && rhs.block[0] == mode.depth;
    lhs = stretchBlocks(b, repeatForRows(b, lhs), mode.depth);
    rhs = stretchBlocks(b, hasTiles ? rhs : repeatForRows(b, rhs), mode.depth);
    pad(mode.rowMultiple, mode.depthMultiple);
    lhs = layOutScales(b, lhs, mode.layout);
    rhs =
        layOutScales(b, rhs, hasTiles ? ScaleLayout::PaddedRows : mode.layout);
    return multiply();
  }

  /// To the fastest type that loses nothing of the result's precision.
  void widenBlocks() {
    if (hasMxScales(lhs) && hasMxScales(rhs)) {
      noteMissingMode("they are widened to bf16");
      widenBoth(b.getBF16Type());
    } else if (target.computeCapability >= 90 && !getResultType().isF32()) {
      noteMissingMode("it becomes three products in bf16");
      Matrices parts = splitIntoBf16(b, {lhs, rhs});
      lhs = parts.lhs;
      rhs = parts.rhs;
    } else {
      noteMissingMode("they are widened to f32");
      widenBoth(b.getF32Type());
    }
  }

  /// With scales that are the same along the sum.
  Value multiplyWhole() {
    Type left = getElementTypeOrSelf(lhs.data);
    if (!isNarrow()) {
      if (isFloat8(left) || left != getElementTypeOrSelf(rhs.data) ||
          lhs.scales || rhs.scales) {
        reportNote(op, "cuBLASLt has no product of these operands, so they are "
                       "widened to f32");
        widenBoth(b.getF32Type());
      }
      return multiply();
    }
    for (Scaled *matrix : {&lhs, &rhs}) {
      if (matrix->scales)
        matrix->scales = convertElements(b, matrix->scales, b.getF32Type());
      if (variesByRow(*matrix))
        *matrix = repeatForRows(b, *matrix);
    }
    bool byRow = variesByRow(lhs) || variesByRow(rhs);
    if (byRow && target.computeCapability != 90) {
      reportNote(op, "cuBLASLt has no row scales on " + target.str() +
                         ", so a kernel applies them");
      laterLhs = std::exchange(lhs, {lhs.data});
      laterRhs = std::exchange(rhs, {rhs.data});
    } else if (byRow) {
      lhs = withRowScales(lhs);
      rhs = withRowScales(rhs);
    }
    pad(1, kCublasMultiple);
    return multiply();
  }

  Scaled widen(const Scaled &matrix, Type type) {
    return {createDequantize(b, matrix, type)};
  }

  void widenBoth(Type type) {
    lhs = widen(lhs, type);
    rhs = widen(rhs, type);
  }

  Scaled withRowScales(const Scaled &matrix) {
    if (matrix.scales)
      return repeatForRows(b, matrix);
    return {matrix.data,
            createFill(b, {getShape(matrix.data)[0], 1}, b.getF32FloatAttr(1)),
            b.getDenseI64ArrayAttr({1, kWholeDim})};
  }

  void pad(int64_t rowMultiple, int64_t depthMultiple) {
    int64_t depth = getShape(lhs.data)[1];
    int64_t paddedM = llvm::alignTo(m, rowMultiple);
    int64_t paddedN = llvm::alignTo(n, kCublasMultiple);
    int64_t paddedK = llvm::alignTo(depth, depthMultiple);
    if (paddedN != n || paddedK != depth)
      reportNote(op, "cuBLASLt wants multiples of " + Twine(depthMultiple) +
                         ", so its operands are padded");
    lhs = padMatrix(b, lhs, {paddedM, paddedK});
    rhs = padMatrix(b, rhs, {paddedN, paddedK});
  }

  /// cuBLASLt's step, and a kernel for what that cannot do.
  Value multiply() {
    Type result = getResultType();
    // With float8 operands and an f32 result, it takes only a bf16 bias.
    bool needsEpilogue =
        laterLhs.data ||
        (isNarrow()
             ? result.isF32() && op.getBias()
             : result != getElementTypeOrSelf(lhs.data) && !result.isF32());
    Value bias = needsEpilogue ? nullptr : op.getBias();
    if (bias)
      bias = createPad(b, bias, getShape(rhs.data)[0]);
    Value padded = createProduct(b, op, {lhs, rhs},
                                 needsEpilogue ? b.getF32Type() : result, bias);
    Value sums = createTrim(b, padded, {m, n});
    return needsEpilogue ? finish(sums) : sums;
  }

  /// Applies the scales left for later and the bias to f32 `sums`, and rounds.
  Value finish(Value sums) {
    AffineExpr row = b.getAffineDimExpr(0), column = b.getAffineDimExpr(1);
    AffineExpr zero = b.getAffineConstantExpr(0);
    auto getMap = [&](ArrayRef<AffineExpr> indices) {
      return AffineMap::get(2, 0, indices, b.getContext());
    };
    SmallVector<Access> inputs{sums};
    for (auto [matrix, index] :
         {std::pair(laterLhs, row), std::pair(laterRhs, column)})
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
  Target target;
  Scaled lhs, rhs, laterLhs, laterRhs;
  /// The result's extents, before any padding.
  int64_t m = getShape(lhs.data)[0], n = getShape(rhs.data)[0];
};

} // namespace

Value multiplyOnGpu(LocBuilder &b, ScaledMatmulOp op, Target target) {
  return Legalizer(b, op, target, toMatrices(b, op)).run();
}

} // namespace mlir::fp8
