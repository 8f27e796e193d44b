//===- Lowerings.h - Patterns that produce linalg.generic -------*- C++ -*-===//

#ifndef FP8_LIB_FUSION_LOWERINGS_H
#define FP8_LIB_FUSION_LOWERINGS_H

#include "fp8/Dialect/Builders.h"

namespace mlir::fp8 {

/// amax, scales, cast and dequantize. These fix the numerics on every target.
void populateQuantizationLowerings(RewritePatternSet &patterns);

/// Reshapes, slices, pads, concatenations and lookups.
void populateDataMovementLowerings(RewritePatternSet &patterns);

/// Adds the pattern that replaces an `Op` by what `lower` builds.
template <typename Op, typename Results>
void addLowering(RewritePatternSet &patterns,
                 Results (*lower)(LocBuilder &, Op)) {
  struct Lowering : OpRewritePattern<Op> {
    Lowering(MLIRContext *context, Results (*lower)(LocBuilder &, Op))
        : OpRewritePattern<Op>(context), lower(lower) {}

    LogicalResult matchAndRewrite(Op op,
                                  PatternRewriter &rewriter) const override {
      LocBuilder b(op.getLoc(), rewriter);
      rewriter.replaceOp(op, lower(b, op));
      return success();
    }

    Results (*lower)(LocBuilder &, Op);
  };
  patterns.add<Lowering>(patterns.getContext(), lower);
}

} // namespace mlir::fp8

#endif // FP8_LIB_FUSION_LOWERINGS_H
