//===- ExpandNarrowFloats.cpp - Arithmetic on floats under 32 bits --------===//

#include "Codegen/Float8.h"
#include "fp8/Dialect/Options.h"
#include "fp8/Dialect/Program.h"
#include "fp8/Passes.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_EXPANDNARROWFLOATS
#include "fp8/Passes.h.inc"

namespace {

/// The width of a value's floats, or 0.
unsigned getFloatWidth(Value value) {
  auto type = dyn_cast<FloatType>(getElementTypeOrSelf(value));
  return type ? type.getWidth() : 0;
}

bool isNarrowFloat(Value value) {
  return getFloatWidth(value) == 8 || getFloatWidth(value) == 16;
}

/// Makes every op on narrow floats, but a conversion from or to f32, compute in
/// f32 and round its result.
void promote(Operation *op) {
  if (!isa<arith::ArithDialect, math::MathDialect>(op->getDialect()) ||
      isa<arith::ConstantOp, arith::BitcastOp, arith::SelectOp>(op) ||
      (llvm::none_of(op->getOperands(), isNarrowFloat) &&
       llvm::none_of(op->getResults(), isNarrowFloat)))
    return;
  LocBuilder b(op->getLoc(), op);
  if (isa<arith::ExtFOp, arith::TruncFOp>(op)) {
    // Rebuilding also drops any flag that would let roundings fold away.
    Value wide = convertFloat(b, op->getOperand(0), b.getF32Type());
    op->getResult(0).replaceAllUsesWith(
        convertFloat(b, wide, getElementTypeOrSelf(op->getResult(0))));
    return op->erase();
  }
  for (OpOperand &operand : op->getOpOperands())
    if (isNarrowFloat(operand.get()))
      operand.set(convertFloat(b, operand.get(), b.getF32Type()));
  b.setInsertionPointAfter(op);
  for (Value result : op->getResults()) {
    if (!isNarrowFloat(result))
      continue;
    Type narrow = getElementTypeOrSelf(result);
    result.setType(withElements(result, b.getF32Type()));
    Value rounded = convertFloat(b, result, narrow);
    result.replaceAllUsesExcept(rounded, rounded.getDefiningOp());
  }
}

/// arith.truncf does not saturate: what rounds past the largest value becomes
/// infinity or, in a format without one, NaN.
Value restoreOverflow(LocBuilder &b, Value values, Value codes,
                      FloatType format) {
  float largest = getLargestValue(format);
  float halfStep =
      std::ldexp(1.0f, std::ilogb(largest) - format.getFPMantissaWidth());
  // A tie goes to the even neighbour, which only e4m3's largest value is.
  Value overflows = arith::CmpFOp::create(
      b,
      isa<Float8E4M3FNType>(format) ? arith::CmpFPredicate::OGT
                                    : arith::CmpFPredicate::OGE,
      math::AbsFOp::create(b, values),
      createSplat(b, values, b.getF32FloatAttr(largest + halfStep)));
  // Outside fnuz, the code after the largest is the one wanted.
  Value beyond =
      isa<Float8E4M3FNUZType, Float8E5M2FNUZType>(format)
          ? createSplat(b, codes, b.getI8IntegerAttr(-128))
          : arith::AddIOp::create(b, codes,
                                  createSplat(b, codes, b.getI8IntegerAttr(1)));
  return arith::SelectOp::create(b, overflows, beyond, codes);
}

void expandBytes(Operation *op, bool isGpu) {
  LocBuilder b(op->getLoc(), op);
  Value replacement;
  if (isa<NarrowOp, arith::TruncFOp>(op) &&
      getFloatWidth(op->getResult(0)) == 8) {
    Value values = op->getOperand(0);
    auto format = cast<FloatType>(getElementTypeOrSelf(op->getResult(0)));
    Value codes = (isGpu ? encodeOnGpu : encodeInSoftware)(b, values, format);
    if (isa<arith::TruncFOp>(op))
      codes = restoreOverflow(b, values, codes, format);
    replacement =
        arith::BitcastOp::create(b, op->getResult(0).getType(), codes);
  } else if (isa<arith::ExtFOp>(op) && getFloatWidth(op->getOperand(0)) == 8) {
    Value input = op->getOperand(0);
    auto format = cast<FloatType>(getElementTypeOrSelf(input));
    Value codes =
        arith::BitcastOp::create(b, withElements(input, b.getI8Type()), input);
    replacement = (isGpu ? decodeOnGpu : decodeInSoftware)(b, codes, format);
  } else if (isGpu && isa<arith::SIToFPOp, arith::UIToFPOp>(op) &&
             getElementTypeOrSelf(op->getOperand(0)).isInteger(8) &&
             getFloatWidth(op->getResult(0)) == 32) {
    replacement =
        widenBytesOnGpu(b, op->getOperand(0), isa<arith::SIToFPOp>(op));
  } else {
    return;
  }
  op->getResult(0).replaceAllUsesWith(replacement);
  op->erase();
}

struct ExpandNarrowFloats : impl::ExpandNarrowFloatsBase<ExpandNarrowFloats> {
  void runOnOperation() override {
    FailureOr<Target> target = Target::of(getOperation());
    if (failed(target))
      return signalPassFailure();
    Operation *kernels = getKernelModule(getOperation());
    if (!kernels)
      return;
    kernels->walk(promote);
    kernels->walk([&](Operation *op) { expandBytes(op, target->isGpu()); });

    // Most CPUs would round to bf16 by a library call for each element.
    RewritePatternSet patterns(&getContext());
    if (!target->isGpu())
      arith::populateExpandBFloat16Patterns(patterns);
    if (failed(applyPatternsGreedily(kernels, std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::fp8
