//===- Arithmetic.h - Makes arithmetic the same on every target -*- C++ -*-===//

#ifndef FP8_LIB_RAISE_ARITHMETIC_H
#define FP8_LIB_RAISE_ARITHMETIC_H

#include "fp8/Dialect/Ops.h"

namespace mlir::fp8 {

/// Spells out what upstream leaves undefined or folds wrongly, so it must run
/// before anything folds.
void defineArithmetic(ModuleOp module);

/// Expands the math ops that some target cannot lower.
void populateArithmeticExpansions(RewritePatternSet &patterns);

} // namespace mlir::fp8

#endif // FP8_LIB_RAISE_ARITHMETIC_H
