//===- Recipe.cpp - The table of recipes ----------------------------------===//

#include "Quantize/Recipe.h"

namespace mlir::fp8 {
namespace {

template <typename Format>
FloatType getFormat(MLIRContext *context) {
  return Format::get(context);
}

constexpr auto kE4M3 = getFormat<Float8E4M3FNType>;
constexpr auto kE5M2 = getFormat<Float8E5M2Type>;

constexpr Scheme kTensor{kE4M3, kWholeDim, kWholeDim, ScaleRule::Exact};
constexpr Scheme kTensorE5M2{kE5M2, kWholeDim, kWholeDim, ScaleRule::Exact};
constexpr Scheme kTensorPow2{kE4M3, kWholeDim, kWholeDim, ScaleRule::Pow2};
constexpr Scheme kRow{kE4M3, 1, kWholeDim, ScaleRule::Pow2};

// clang-format off
constexpr Recipe kRecipes[] = {
  // name                 x, W                g, W                    g, x
  {"tensorwise",         {kTensor, kTensor}, {kTensorE5M2, kTensor}, {kTensorE5M2, kTensor}},
  {"rowwise",            {kRow, kRow},       {kRow, kRow},           {kRow, kRow}},
  {"rowwise_with_gw_hp", {kRow, kRow},       {kRow, kTensorPow2},    {}},
  {"none",               {},                 {},                     {}},
};
// clang-format on

} // namespace

const Recipe::Operands &Recipe::operator[](Product product) const {
  if (product == Product::Forward)
    return forward;
  return product == Product::InputGrad ? inputGrad : weightGrad;
}

const Recipe *findRecipe(StringRef name, Location loc) {
  SmallVector<StringRef> names;
  for (const Recipe &recipe : kRecipes) {
    if (recipe.name == name)
      return &recipe;
    names.push_back(recipe.name);
  }
  emitError(loc) << "unknown recipe '" << name << "'; the recipes are "
                 << llvm::join(names, ", ");
  return nullptr;
}

} // namespace mlir::fp8
