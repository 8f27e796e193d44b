//===- StoredWeights.h - Weights that are kept as codes ---------*- C++ -*-===//

#ifndef FP8_LIB_QUANTIZE_STOREDWEIGHTS_H
#define FP8_LIB_QUANTIZE_STOREDWEIGHTS_H

#include "Quantize/Recipe.h"
#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {

/// Rewrites the layers of `func` whose weights arrive as codes, or whose
/// recipes quantize nothing else. A `groupSize` of 0 leaves each recipe its
/// own.
LogicalResult multiplyByStoredWeights(func::FuncOp func,
                                      const RecipeMap &recipes,
                                      int64_t groupSize);

} // namespace mlir::fp8

#endif // FP8_LIB_QUANTIZE_STOREDWEIGHTS_H
