//===- Recipe.h - What each recipe does to each operand ---------*- C++ -*-===//

#ifndef FP8_LIB_QUANTIZE_RECIPE_H
#define FP8_LIB_QUANTIZE_RECIPE_H

#include "fp8/Dialect/Ops.h"

namespace mlir::fp8 {

/// How one operand of one product is quantized.
struct Scheme {
  FloatType (*getFormat)(MLIRContext *);
  /// The block: across what the product keeps, and along what it sums over.
  int64_t rows, depth;
  ScaleRule rule;
  float floor = 1e-12f;
};

struct Recipe {
  /// An operand without a scheme stays as it is.
  struct Operands {
    std::optional<Scheme> lhs, rhs;
  };

  StringLiteral name;
  Operands forward, inputGrad, weightGrad;

  const Operands &operator[](Product product) const;
};

/// Null, after an error that lists the recipes, if there is none of that name.
const Recipe *findRecipe(StringRef name, Location loc);

} // namespace mlir::fp8

#endif // FP8_LIB_QUANTIZE_RECIPE_H
