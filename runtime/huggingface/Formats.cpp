//===- Formats.cpp - Recipes as a quantization_config states them ---------===//

#include "huggingface/Formats.h"

#include "support/Error.h"
#include "support/Json.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace fp8::rt {
namespace {

constexpr ExportScheme tensors{
    {wholeDim, wholeDim}, ScaleRule::Exact, "tensor"};
constexpr ExportScheme rows{{1, wholeDim}, ScaleRule::Pow2, "token"};
constexpr ExportScheme tiles{{128, 128}, ScaleRule::Exact, "group"};
constexpr ExportScheme mx{{1, 32}, ScaleRule::E8M0, "group"};
constexpr ExportScheme weightRows{{1, wholeDim}, ScaleRule::Exact, nullptr};

constexpr auto recipes =
    std::to_array<std::pair<std::string_view, const ExportScheme *>>(
        {{"tensorwise", &tensors},
         {"delayed", &tensors},
         {"rowwise", &rows},
         {"rowwise_with_gw_hp", &rows},
         {"blockwise", &tiles},
         {"mxfp8", &mx},
         {"fp8_weight", &weightRows},
         {"none", nullptr}});

std::vector<std::string> layersWith(const ExportScheme *scheme,
                                    const LayerSchemes &layers) {
  std::vector<std::string> names;
  for (const auto &[name, own] : layers)
    if (own == scheme)
      names.push_back(name);
  return names;
}

std::vector<const ExportScheme *> schemesOf(const LayerSchemes &layers) {
  std::vector<const ExportScheme *> schemes;
  for (const auto &[name, scheme] : layers)
    if (scheme && std::ranges::count(schemes, scheme) == 0)
      schemes.push_back(scheme);
  return schemes;
}

/// What the format "fp8" cannot state, or nothing.
std::string findObstacleToFp8(const LayerSchemes &layers,
                              std::span<const std::string> unreplaced) {
  std::vector<const ExportScheme *> schemes = schemesOf(layers);
  if (schemes.size() > 1)
    return "several recipes";
  if (!schemes.empty() && !schemes[0]->fitsFp8())
    return "this recipe's scales";
  for (const std::string &layer : unreplaced)
    if (const ExportScheme *scheme = layers.at(layer); scheme && scheme->inputs)
      return fmt::format("codes for '{}', whose scale transformers would drop "
                         "on a GPU",
                         layer);
  return "";
}

/// transformers also leaves alone every layer whose name starts or ends with
/// one of these, unless it is a pattern that ends in '$'.
std::vector<std::string> patternsOfWide(const LayerSchemes &layers) {
  std::vector<std::string> patterns = layersWith(nullptr, layers);
  for (std::string &wide : patterns)
    if (std::ranges::any_of(layers, [&](const auto &layer) {
          return layer.second &&
                 (layer.first.starts_with(wide) || layer.first.ends_with(wide));
        }))
      wide += '$';
  return patterns;
}

OrderedJson describeFp8(const ExportScheme &scheme,
                        const LayerSchemes &layers) {
  OrderedJson config = {{"quant_method", "fp8"},
                        {"fmt", "e4m3"},
                        {"activation_scheme", "dynamic"},
                        {"weight_block_size", nullptr}};
  if (scheme.block[1] != wholeDim)
    config["weight_block_size"] = scheme.block;
  if (!scheme.inputs)
    config["dequantize"] = true;
  // The first is transformers' name, and the second vLLM's.
  config["modules_to_not_convert"] = patternsOfWide(layers);
  config["ignored_layers"] = layersWith(nullptr, layers);
  return config;
}

OrderedJson describeCodes(const ExportScheme &scheme, std::string_view strategy,
                          bool isDynamic) {
  OrderedJson codes = {{"num_bits", 8},
                       {"type", "float"},
                       {"symmetric", true},
                       {"strategy", strategy},
                       {"dynamic", isDynamic}};
  if (strategy == "group")
    codes["group_size"] = scheme.block[1];
  if (strategy == "block")
    codes["block_structure"] = scheme.block;
  if (scheme.rule == ScaleRule::E8M0)
    codes["scale_dtype"] = "torch.uint8";
  return codes;
}

OrderedJson describeGroup(const ExportScheme &scheme,
                          const std::vector<std::string> &targets) {
  auto [height, width] = scheme.block;
  const char *strategy = width == wholeDim
                             ? (height == 1 ? "channel" : "tensor")
                             : (height == 1 ? "group" : "block");
  return {{"targets", targets},
          {"format", scheme.rule == ScaleRule::E8M0 ? "mxfp8-quantized"
                                                    : "float-quantized"},
          {"weights", describeCodes(scheme, strategy, /*isDynamic=*/false)},
          {"input_activations",
           scheme.inputs
               ? describeCodes(scheme, scheme.inputs, /*isDynamic=*/true)
               : OrderedJson()}};
}

OrderedJson describeCompressedTensors(const LayerSchemes &layers) {
  std::vector<const ExportScheme *> schemes = schemesOf(layers);
  OrderedJson groups, format;
  for (const ExportScheme *scheme : schemes) {
    OrderedJson group = describeGroup(
        *scheme, schemes.size() == 1 ? std::vector<std::string>{"Linear"}
                                     : layersWith(scheme, layers));
    format = format.is_null() || format == group["format"]
                 ? group["format"]
                 : OrderedJson("mixed-precision");
    std::string name = fmt::format("group_{}", groups.size());
    groups[name] = std::move(group);
  }
  return {{"quant_method", "compressed-tensors"},
          {"format", format},
          {"quantization_status", "compressed"},
          {"config_groups", groups},
          {"ignore", layersWith(nullptr, layers)}};
}

} // namespace

const ExportScheme *findExportScheme(std::string_view recipe) {
  std::vector<std::string_view> names;
  for (const auto &[name, scheme] : recipes) {
    if (name == recipe)
      return scheme;
    names.push_back(name);
  }
  throw Error("'{}' is not a recipe that can be exported; those are {}", recipe,
              fmt::join(names, ", "));
}

ModelFormat chooseFormat(std::string_view name, const LayerSchemes &layers,
                         std::span<const std::string> unreplaced) {
  std::string obstacle = findObstacleToFp8(layers, unreplaced);
  if (name == "compressed-tensors" || (name.empty() && !obstacle.empty()))
    return ModelFormat::CompressedTensors;
  if (!name.empty() && name != "fp8")
    throw Error("unknown format '{}'; the formats are fp8 and "
                "compressed-tensors",
                name);
  if (!obstacle.empty())
    throw Error("the format fp8 cannot state {}; use compressed-tensors",
                obstacle);
  return ModelFormat::Fp8;
}

OrderedJson describeQuantization(ModelFormat format,
                                 const LayerSchemes &layers) {
  return format == ModelFormat::Fp8
             ? describeFp8(*schemesOf(layers).front(), layers)
             : describeCompressedTensors(layers);
}

} // namespace fp8::rt
