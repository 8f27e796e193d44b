//===- Styles.h - Which layers are colwise, and which rowwise ---*- C++ -*-===//

#ifndef FP8_LIB_PARALLEL_STYLES_H
#define FP8_LIB_PARALLEL_STYLES_H

#include "fp8/Dialect/Analysis.h"

namespace mlir::fp8 {

enum class Style { Replicated, Colwise, Rowwise };

/// A layer that is not in the map is replicated.
using StyleMap = llvm::StringMap<Style>;

/// Reads a plan: "auto", or a list of LAYERS=STYLE.
FailureOr<StyleMap> chooseStyles(ModuleOp module, StringRef plan);

/// The dimension of a [N, K] weight that `style` splits.
inline unsigned getWeightDim(Style style) { return style == Style::Rowwise; }

/// The forward products of `func`, in order.
SmallVector<ProductOpInterface> getForwardProducts(func::FuncOp func);

/// Traces `dim` of a weight, in the smallest chunks that keep heads and scale
/// blocks whole wherever it leads.
DimTrace traceGranule(Value weight, unsigned dim);

} // namespace mlir::fp8

#endif // FP8_LIB_PARALLEL_STYLES_H
