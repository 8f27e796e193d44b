//===- FormReduceScatters.cpp - All-reduce plus slice, as one collective --===//

#include "fp8/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_FORMREDUCESCATTERS
#include "fp8/Passes.h.inc"

namespace {

/// Canonicalizes the slices alone. Other ops' patterns look at shapes, and
/// could make classes of ranks differ in what depends on what.
struct FormReduceScatters : impl::FormReduceScattersBase<FormReduceScatters> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    AllSliceOp::getCanonicalizationPatterns(patterns, &getContext());
    SmallVector<Operation *> slices;
    getOperation().walk([&](AllSliceOp op) { slices.push_back(op); });
    GreedyRewriteConfig config;
    config.setStrictness(GreedyRewriteStrictness::ExistingAndNewOps);
    if (failed(applyOpPatternsGreedily(slices, std::move(patterns), config)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::fp8
