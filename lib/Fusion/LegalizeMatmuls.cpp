//===- LegalizeMatmuls.cpp - Fits matmuls to the target's library ---------===//

#include "fp8/Dialect/Analysis.h"
#include "fp8/Dialect/Builders.h"
#include "fp8/Dialect/Options.h"
#include "fp8/Passes.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_LEGALIZEMATMULS
#include "fp8/Passes.h.inc"

namespace {

/// What cuBLASLt wants float8 extents to be multiples of.
constexpr int64_t kCublasMultiple = 16;

bool hasRowScales(const Scaled &matrix) {
  return matrix.scales && matrix.block[0] == 1;
}

/// Rebuilds one matmul as result[M, N] = lhs[M, K] * rhs[N, K]^T.
class Legalizer {
public:
  explicit Legalizer(ScaledMatmulOp op) : op(op), b(op.getLoc(), op) {
    lhs = toMatrix(op.getScaledLhs(), /*isLhs=*/true);
    rhs = toMatrix(op.getScaledRhs(), /*isLhs=*/false);
  }

  Value forCpu(bool packsWeight) {
    RankedTensorType type = getTensorType(rhs.data);
    if (packsWeight && type.getNumElements() > 0)
      rhs.data = PackOp::create(
          b, type.cloneWithEncoding(PackedAttr::get(b.getContext())), rhs.data);
    return restore(multiply(getResultType(), op.getBias()));
  }

  Value forGpu(Target target) {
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
    bool byRow = hasRowScales(lhs) || hasRowScales(rhs);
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
    return restore(needsEpilogue ? finish(sums, laterLhs, laterRhs) : sums);
  }

private:
  Type getResultType() { return op.getType().getElementType(); }

  Value restore(Value matrix) { return createView(b, matrix, getShape(op)); }

  Scaled widen(const Scaled &operand) {
    return {b.createOrFold<DequantizeOp>(
        getTensorType(operand.data).clone(b.getF32Type()), operand.data,
        operand.scales, operand.block)};
  }

  /// Repeats the scales of `operand` up to `shape`.
  Value repeatScales(const Scaled &operand, ArrayRef<int64_t> shape) {
    if (getShape(operand.scales) == shape)
      return operand.scales;
    return createMap(b, getTensorType(operand.scales).clone(shape),
                     accessScales(operand),
                     [](LocBuilder &, ValueRange scales) { return scales[0]; });
  }

  /// An operand as [rows, depth], with one scale or one for each row.
  Scaled toMatrix(Scaled operand, bool isLhs) {
    SmallVector<int64_t> rowShape(getShape(operand.data));
    int64_t depth = 1;
    auto isDepth = [&](unsigned dim) {
      return isContracted(op.getProduct(), isLhs, dim, rowShape.size());
    };
    for (auto [dim, extent] : llvm::enumerate(rowShape)) {
      if (!isDepth(dim))
        continue;
      depth *= std::exchange(extent, 1);
      if (!operand.scales || getShape(operand.scales)[dim] == 1)
        continue;
      if (getNumElements(operand.data) > 0)
        reportNote(op, "its scales change along the sum, so an operand is "
                       "widened to f32");
      operand = widen(operand);
    }

    int64_t rows = computeProduct(rowShape);
    Scaled matrix;
    matrix.data =
        isDepth(rowShape.size() - 1)
            ? createView(b, operand.data, {rows, depth})
            : createTranspose(b, createView(b, operand.data, {depth, rows}),
                              {1, 0});
    if (!operand.scales)
      return matrix;
    bool isSingle = getNumElements(operand.scales) == 1;
    matrix.scales =
        isSingle ? createView(b, operand.scales, {1, 1})
                 : createView(b, repeatScales(operand, rowShape), {rows, 1});
    matrix.block =
        b.getDenseI64ArrayAttr({isSingle ? kWholeDim : 1, kWholeDim});
    return matrix;
  }

  Scaled withRowScales(const Scaled &matrix) {
    SmallVector<int64_t> shape{getShape(matrix.data)[0], 1};
    return {matrix.data,
            matrix.scales ? repeatScales(matrix, shape)
                          : createFill(b, shape, b.getF32FloatAttr(1)),
            b.getDenseI64ArrayAttr({1, kWholeDim})};
  }

  Value multiply(Type elementType, Value bias) {
    auto type = RankedTensorType::get(
        {getShape(lhs.data)[0], getShape(rhs.data)[0]}, elementType);
    return ScaledMatmulOp::create(b, type, op.getLayer(), Product::Forward, lhs,
                                  rhs, bias);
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
    if (hasRowScales(rhs))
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
        inputs.emplace_back(
            matrix.scales, getMap({hasRowScales(matrix) ? index : zero, zero}));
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
  LocBuilder b;
  Scaled lhs, rhs;
};

LogicalResult checkGpuFormats(ModuleOp module, Target target) {
  WalkResult result = module.walk([&](Operation *op) {
    for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
      if (Type type = getElementTypeOrSelf(value);
          isa<Float8E4M3FNUZType, Float8E5M2FNUZType>(type))
        return WalkResult(emitError(op->getLoc())
                          << type << " runs only on the CPU, not on "
                          << target.str());
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

struct LegalizeMatmuls : impl::LegalizeMatmulsBase<LegalizeMatmuls> {
  using LegalizeMatmulsBase::LegalizeMatmulsBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<Target> parsed =
        Target::parse(target, UnknownLoc::get(&getContext()));
    if (failed(parsed) ||
        (parsed->isGpu() && failed(checkGpuFormats(module, *parsed))))
      return signalPassFailure();
    module->setAttr(attr::kTarget, StringAttr::get(&getContext(), target));

    for (auto func : module.getOps<func::FuncOp>()) {
      DenseSet<Value> frozen = findFrozenValues(func);
      auto matmuls = llvm::map_to_vector(
          func.getOps<ScaledMatmulOp>(), [&](ScaledMatmulOp op) {
            return std::pair(op, frozen.contains(op.getRhs()) &&
                                     !frozen.contains(op.getResult()));
          });
      for (auto [op, reusesWeight] : matmuls) {
        if (getTensorType(op.getRhs()).getEncoding()) {
          op.emitOpError("is packed already, which is this pass's to do");
          return signalPassFailure();
        }
        Legalizer legalizer(op);
        op.replaceAllUsesWith(parsed->isGpu() ? legalizer.forGpu(*parsed)
                                              : legalizer.forCpu(reusesWeight));
        op.erase();
      }
    }
  }
};

} // namespace
} // namespace mlir::fp8
