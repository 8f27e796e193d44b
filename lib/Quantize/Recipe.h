//===- Recipe.h - What each recipe does to each operand ---------*- C++ -*-===//

#ifndef FP8_LIB_QUANTIZE_RECIPE_H
#define FP8_LIB_QUANTIZE_RECIPE_H

#include "fp8/Dialect/Builders.h"

#include <variant>

namespace mlir::fp8 {

struct FloatCodes {
  FloatType (*getFormat)(MLIRContext *);
  ScaleRule rule;
  /// How many earlier amaxes give the scale, in place of the present one.
  int64_t history = 0;
  float floor = 1e-12f;
};

struct IntegerCodes {
  IntegerFormat format;
  bool isSymmetric;
};

/// How one operand of one product is quantized.
struct Scheme {
  std::variant<FloatCodes, IntegerCodes> codes;
  /// The block: across what the product keeps, and along what it sums over.
  int64_t rows, depth;

  /// `input` as codes, in blocks of `block`. `adjust` may replace the amax from
  /// which a float format's scales come.
  Scaled apply(LocBuilder &b, Value input, ArrayRef<int64_t> block,
               function_ref<Value(Value amax)> adjust = {}) const;
};

struct Recipe {
  /// An operand without a scheme stays as it is.
  struct Operands {
    std::optional<Scheme> lhs, rhs;
  };

  StringLiteral name;
  Operands forward, inputGrad, weightGrad;

  const Operands &operator[](Product product) const;

  /// The weight is then quantized once, for all products.
  bool isWeightOnly() const { return forward.rhs && !forward.lhs; }

  /// Whether the user chooses the depth of the weight's blocks.
  bool hasGroups() const {
    return isWeightOnly() && forward.rhs->depth != kWholeDim;
  }
};

using RecipeMap = llvm::StringMap<const Recipe *>;

/// Each layer's recipe. Later overrides win, and `skip` wins over all.
FailureOr<RecipeMap> chooseRecipes(ModuleOp module, StringRef recipes,
                                   StringRef skip);

} // namespace mlir::fp8

#endif // FP8_LIB_QUANTIZE_RECIPE_H
