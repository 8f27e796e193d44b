//===- Formats.h - Recipes as a quantization_config states them -*- C++ -*-===//

#ifndef FP8RT_HUGGINGFACE_FORMATS_H
#define FP8RT_HUGGINGFACE_FORMATS_H

#include "huggingface/Encode.h"

#include <nlohmann/json_fwd.hpp>

namespace fp8::rt {

enum class ModelFormat { Fp8, CompressedTensors };

/// The forward product of some recipes of lib/Quantize/Recipe.cpp.
struct ExportScheme {
  /// Of a weight that is [out, in].
  BlockShape block;
  ScaleRule rule;
  /// The activations' strategy in compressed-tensors. Null if they stay wide.
  const char *inputs;

  /// The format "fp8" has row scales only in a model that it widens at load.
  bool fitsFp8() const { return block[0] != 1 || !inputs; }
};

/// Null for "none". Throws Error if the recipe is unknown, or has no format.
const ExportScheme *findExportScheme(std::string_view recipe);

/// Layers by their names, each with its scheme or null.
using LayerSchemes = std::map<std::string, const ExportScheme *>;

/// `name` may be empty. Throws Error if that format cannot hold the layers.
/// `unreplaced` are those that transformers never runs in the format "fp8".
ModelFormat chooseFormat(std::string_view name, const LayerSchemes &layers,
                         std::span<const std::string> unreplaced);

/// What follows the name of a weight in that of its scale.
inline const char *scaleSuffix(ModelFormat format) {
  return format == ModelFormat::Fp8 ? "_scale_inv" : "_scale";
}

/// The quantization_config. Some layer has a scheme.
nlohmann::ordered_json describeQuantization(ModelFormat format,
                                            const LayerSchemes &layers);

} // namespace fp8::rt

#endif // FP8RT_HUGGINGFACE_FORMATS_H
