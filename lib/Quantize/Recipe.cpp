//===- Recipe.cpp - The table of recipes ----------------------------------===//

#include "Quantize/Recipe.h"
#include "fp8/Compile.h"
#include "fp8/Dialect/Options.h"

namespace mlir::fp8 {
namespace {

template <typename Format>
FloatType getFormat(MLIRContext *context) {
  return Format::get(context);
}

constexpr auto kE4M3 = getFormat<Float8E4M3FNType>;
constexpr auto kE5M2 = getFormat<Float8E5M2Type>;
constexpr int64_t kAll = kWholeDim, kHistory = 16;

// clang-format off
constexpr Scheme kTensor     {FloatCodes{kE4M3, ScaleRule::Exact},           kAll, kAll};
constexpr Scheme kTensorE5M2 {FloatCodes{kE5M2, ScaleRule::Exact},           kAll, kAll};
constexpr Scheme kTensorPow2 {FloatCodes{kE4M3, ScaleRule::Pow2},            kAll, kAll};
constexpr Scheme kDelayed    {FloatCodes{kE4M3, ScaleRule::Exact, kHistory}, kAll, kAll};
constexpr Scheme kDelayedE5M2{FloatCodes{kE5M2, ScaleRule::Exact, kHistory}, kAll, kAll};
constexpr Scheme kRow        {FloatCodes{kE4M3, ScaleRule::Pow2},            1,    kAll};
constexpr Scheme kRowExact   {FloatCodes{kE4M3, ScaleRule::Exact},           1,    kAll};
constexpr Scheme kStrip      {FloatCodes{kE4M3, ScaleRule::Exact},           1,    128};
constexpr Scheme kTile       {FloatCodes{kE4M3, ScaleRule::Exact},           128,  128};
constexpr Scheme kMx         {FloatCodes{kE4M3, ScaleRule::E8M0},            1,    32};
constexpr Scheme kInt8Row    {IntegerCodes{IntegerFormat::SI8, true},        1,    kAll};
constexpr Scheme kUint8Group {IntegerCodes{IntegerFormat::UI8, false},       1,    32};
constexpr Scheme kUint4Group {IntegerCodes{IntegerFormat::UI4, false},       1,    32};

constexpr Recipe kRecipes[] = {
  // name                 x, W                 g, W                     g, x
  {"tensorwise",         {kTensor, kTensor},  {kTensorE5M2, kTensor},  {kTensorE5M2, kTensor}},
  {"rowwise",            {kRow, kRow},        {kRow, kRow},            {kRow, kRow}},
  {"rowwise_with_gw_hp", {kRow, kRow},        {kRow, kTensorPow2},     {}},
  {"delayed",            {kDelayed, kTensor}, {kDelayedE5M2, kTensor}, {kDelayedE5M2, kDelayed}},
  {"blockwise",          {kStrip, kTile},     {kStrip, kTile},         {kStrip, kStrip}},
  {"mxfp8",              {kMx, kMx},          {kMx, kMx},              {kMx, kMx}},
  {"fp8_weight",         {{}, kRowExact}},
  {"int8_weight",        {{}, kInt8Row}},
  {"uint8_weight",       {{}, kUint8Group}},
  {"int4_weight",        {{}, kUint4Group}},
  {"none"},
};
// clang-format on

/// Null, after an error that lists the recipes, if there is none of that name.
const Recipe *findRecipe(StringRef name, Location loc) {
  for (const Recipe &recipe : kRecipes)
    if (recipe.name == name)
      return &recipe;
  emitError(loc) << "unknown recipe '" << name << "'; the recipes are "
                 << llvm::join(getRecipeNames(), ", ");
  return nullptr;
}

} // namespace

std::vector<std::string> getRecipeNames() {
  std::vector<std::string> names;
  for (const Recipe &recipe : kRecipes)
    names.push_back(recipe.name.str());
  return names;
}

Scaled Scheme::apply(LocBuilder &b, Value input, ArrayRef<int64_t> block,
                     function_ref<Value(Value)> adjust) const {
  Scaled result{input, {}, b.getDenseI64ArrayAttr(block)};
  Type type = b.getI8Type();
  Operation *scale = nullptr;
  if (const auto *floats = std::get_if<FloatCodes>(&codes)) {
    FloatType format = floats->getFormat(b.getContext());
    Value amax = AmaxOp::create(b, input, block);
    scale = ScaleOp::create(b, floats->rule, adjust ? adjust(amax) : amax,
                            format, APFloat(floats->floor));
    type = format;
  } else {
    auto [format, isSymmetric] = std::get<IntegerCodes>(codes);
    auto findMost = [&](std::optional<Side> side) -> Value {
      return AmaxOp::create(b, input, block, side);
    };
    Value high = isSymmetric ? findMost({}) : findMost(Side::Positive);
    Value low = isSymmetric ? nullptr : findMost(Side::Negative);
    result.format = IntegerFormatAttr::get(b.getContext(), format);
    auto affine = AffineScaleOp::create(b, high, low, result.format, nullptr);
    if (!isSymmetric || !isSigned(format))
      result.zeroPoints = affine.getZeroPoints();
    scale = affine;
  }
  result.scales = scale->getResult(0);
  result.data = CastOp::create(b, type, result);
  result.scales = scale->getResult(1);
  return result;
}

const Recipe::Operands &Recipe::operator[](Product product) const {
  if (product == Product::Forward)
    return forward;
  return product == Product::InputGrad ? inputGrad : weightGrad;
}

FailureOr<RecipeMap> chooseRecipes(ModuleOp module, StringRef recipes,
                                   StringRef skip) {
  Location loc = UnknownLoc::get(module.getContext());
  RecipeMap chosen;
  auto choose = [&](const FailureOr<SmallVector<StringRef>> &layers,
                    StringRef name) {
    const Recipe *recipe = findRecipe(name, loc);
    if (!recipe || failed(layers))
      return failure();
    for (StringRef layer : *layers)
      chosen[layer] = recipe;
    return success();
  };

  SmallVector<StringRef> all = getLayerNames(module),
                         items = splitList(recipes);
  bool hasDefault = !items.empty() && !items.front().contains('=');
  if (failed(choose(all, hasDefault ? items.front() : "tensorwise")))
    return failure();
  for (StringRef item : ArrayRef(items).drop_front(hasDefault)) {
    if (!item.contains('='))
      return emitError(loc) << "recipe: '" << item
                            << "' comes after the first, so it needs the form "
                               "LAYERS=RECIPE";
    auto [pattern, name] = item.rsplit('=');
    if (failed(choose(matchLayers(all, pattern.trim(), "recipe", loc),
                      name.trim())))
      return failure();
  }
  for (StringRef pattern : splitList(skip))
    if (failed(choose(matchLayers(all, pattern, "skip", loc), "none")))
      return failure();
  return chosen;
}

} // namespace mlir::fp8
