//===- Styles.h - Which layers are colwise, and which rowwise ---*- C++ -*-===//

#ifndef FP8_LIB_PARALLEL_STYLES_H
#define FP8_LIB_PARALLEL_STYLES_H

#include "fp8/Dialect/Analysis.h"

namespace mlir::fp8 {

/// Colwise splits a layer's output features, and rowwise what it sums over: the
/// input features, or an embedding's vocabulary.
enum class Style { Replicated, Colwise, Rowwise };

using StyleMap = llvm::StringMap<Style>;

/// By name; a layer that is missing is replicated. An embedding may share its
/// name with the linear layer that is tied to it.
struct Styles {
  StyleMap linears, embeddings;

  /// That of a product or an embedding.
  Style of(Operation *layer) const;
};

/// Reads a plan: "auto", or a list of LAYERS=STYLE.
FailureOr<Styles> chooseStyles(ModuleOp module, StringRef plan);

/// Whether `op` is an embedding or a forward product, and no recomputation.
bool isLayer(Operation *op);
SmallVector<Operation *> getLayers(func::FuncOp func);

/// A layer's matrix, and the dimension of it that `style` splits.
OpOperand &getWeight(Operation *layer);
unsigned getWeightDim(Operation *layer, Style style);

/// The parameter that `value` is a cast or rearrangement of, or null.
BlockArgument findParam(Value value);

/// Traces `dim` of a weight, in the smallest chunks that keep heads and scale
/// blocks whole wherever it leads.
DimTrace traceGranule(Value weight, unsigned dim);

} // namespace mlir::fp8

#endif // FP8_LIB_PARALLEL_STYLES_H
