//===- Plan.cpp - What an export makes of each tensor ---------------------===//

#include "huggingface/Plan.h"

#include "huggingface/Config.h"
#include "huggingface/Globs.h"
#include "huggingface/StoredCodes.h"
#include "support/Context.h"
#include "support/DType.h"

#include <set>

namespace fp8::rt {
namespace {

using Kind = ModelTensor::Kind;

constexpr std::string_view weightSuffix = ".weight";

std::string layerOf(const ModelTensor &tensor) {
  if (!tensor.name.ends_with(weightSuffix) || tensor.shape.size() != 2 ||
      !isWideFloat(tensor.dtype))
    throw Error("'{}' is {}, and no layer's wide weight", tensor.name,
                describe(tensor.dtype, tensor.shape));
  return tensor.name.substr(0, tensor.name.size() - weightSuffix.size());
}

/// As in the compiler: later overrides win, and `skip` wins over all.
LayerSchemes chooseSchemes(std::span<const ModelTensor> tensors,
                           const ExportOptions &options) {
  std::vector<std::string> items = splitList(options.recipe);
  if (items.empty() || items[0].find('=') != std::string::npos)
    items.insert(items.begin(), "tensorwise");
  const ExportScheme *usual = findExportScheme(items[0]);
  LayerSchemes layers;
  std::set<std::string> doubtful;
  for (const ModelTensor &tensor : tensors) {
    if (tensor.kind != Kind::Plain)
      layers[layerOf(tensor)] = usual;
    if (tensor.kind == Kind::Unknown && usual)
      doubtful.insert(layerOf(tensor));
  }

  auto choose = [&](const char *option, const std::string &glob,
                    const ExportScheme *chosen) {
    bool hasMatched = false;
    for (auto &[name, scheme] : layers)
      if (matchesGlob(glob, name)) {
        scheme = chosen;
        doubtful.erase(name);
        hasMatched = true;
      }
    if (!hasMatched)
      throw Error("{}: no layer matches '{}'", option, glob);
  };
  for (const std::string &item : std::span(items).subspan(1)) {
    size_t equals = item.rfind('=');
    if (equals == std::string::npos)
      throw Error("recipe: '{}' comes after the first, so it needs the form "
                  "LAYERS=RECIPE",
                  item);
    choose("recipe", trim(item.substr(0, equals)),
           findExportScheme(trim(item.substr(equals + 1))));
  }
  for (const std::string &glob : splitList(options.skip))
    choose("skip", glob, nullptr);
  if (!doubtful.empty())
    throw Error("its name does not tell whether '{0}' is a linear layer. If it "
                "is, add '{0}={1}' to the recipe, and if not, skip it; globs "
                "work in both",
                *doubtful.begin(), items[0]);
  return layers;
}

void quantize(ExportPlan::Item &item, const ModelTensor &tensor,
              ModelFormat format) {
  item.block = item.scheme->block;
  if (tensor.kind == Kind::Transposed) {
    if (format != ModelFormat::Fp8 || item.scheme->inputs)
      throw Error("it is a Conv1D, which transformers loads in float8 only "
                  "under the recipe fp8_weight, in the format fp8");
    std::swap(item.block[0], item.block[1]);
  }
  for (unsigned dim : {0, 1})
    if (item.block[dim] > 1 && tensor.shape[dim] % item.block[dim] != 0)
      throw Error("it is {} by {}, and {} is no multiple of {}, so "
                  "transformers would misread its last blocks. Use row scales "
                  "(the recipe fp8_weight or rowwise), or skip the layer",
                  tensor.shape[0], tensor.shape[1], tensor.shape[dim],
                  item.block[dim]);
  item.scaleName = item.name + scaleSuffix(format);
  if (item.block != BlockShape{wholeDim, wholeDim})
    item.scaleShape = gridOf(tensor.shape, item.block);
  else if (format == ModelFormat::CompressedTensors)
    item.scaleShape = {1};
}

/// Records in the config the type that floats are rounded to, if there is one.
std::optional<fb::DType> chooseDType(const std::string &name,
                                     OrderedJson &config) {
  using enum fb::DType;
  if (name.empty())
    return std::nullopt;
  for (auto [dtype, spelling] :
       {std::pair(F32, "float32"), std::pair(BF16, "bfloat16"),
        std::pair(F16, "float16")})
    if (name == nameOf(dtype)) {
      config["dtype"] = spelling;
      if (config.contains("torch_dtype"))
        config["torch_dtype"] = spelling;
      return dtype;
    }
  throw Error("unknown dtype '{}'; the types are f32, bf16 and f16", name);
}

/// A head with codes cannot share the table of the embedding.
void untie(OrderedJson &config, const std::string &layer) {
  // T5's kin also scale their outputs by this setting.
  if (config.value("is_encoder_decoder", OrderedJson()) == true)
    throw Error("layer '{}' is tied to an embedding, and an encoder-decoder "
                "cannot be untied; skip it",
                layer);
  config["tie_word_embeddings"] = false;
  if (config.contains("text_config") && config["text_config"].is_object())
    config["text_config"]["tie_word_embeddings"] = false;
}

const ModelTensor &sourceOf(const ModelTensor &tensor,
                            std::span<const ModelTensor> tensors) {
  if (tensor.tiedTo.empty())
    // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): of `tensors`.
    return tensor;
  auto source = std::ranges::find(tensors, tensor.tiedTo, &ModelTensor::name);
  if (source == tensors.end() || !source->tiedTo.empty() ||
      source->shape != tensor.shape)
    throw Error("'{}' is tied to '{}', which is no untied tensor of its shape",
                tensor.name, tensor.tiedTo);
  return *source;
}

} // namespace

ExportPlan planExport(std::span<const ModelTensor> tensors,
                      const ExportOptions &options) {
  OrderedJson config = readModelConfig(options.base);
  for (const char *key : {"quantization_config", "compression_config"})
    config.erase(key);
  if (config.contains("text_config") && config["text_config"].is_object())
    config["text_config"].erase("quantization_config");
  std::optional<fb::DType> dtype = chooseDType(options.dtype, config);
  LayerSchemes layers = chooseSchemes(tensors, options);
  std::vector<std::string> unreplaced;
  for (const ModelTensor &tensor : tensors) {
    if (tensor.kind == Kind::Unreplaced)
      unreplaced.push_back(layerOf(tensor));
    // Stacked experts stay wide, and transformers must be told so.
    if (tensor.shape.size() == 3 && matchesGlob("*.experts.*", tensor.name))
      layers.emplace(tensor.name.substr(0, tensor.name.rfind('.')), nullptr);
  }
  ModelFormat format = chooseFormat(options.format, layers, unreplaced);
  auto schemeOf = [&](const ModelTensor &tensor) {
    return tensor.kind == Kind::Plain ? nullptr : layers.at(layerOf(tensor));
  };

  bool tiesHead = config.value("tie_word_embeddings", OrderedJson()) == true;
  bool keepsTies = true;
  for (const ModelTensor &tensor : tensors)
    if ((!tensor.tiedTo.empty() || (tensor.name == headName && tiesHead)) &&
        (schemeOf(tensor) || schemeOf(sourceOf(tensor, tensors)))) {
      untie(config, tensor.name.substr(0, tensor.name.rfind('.')));
      keepsTies = false;
    }

  ExportPlan plan;
  for (const ModelTensor &tensor : tensors) {
    if (!tensor.tiedTo.empty() && keepsTies)
      continue;
    const ModelTensor &source = sourceOf(tensor, tensors);
    if (isFloat8Codes(source.dtype))
      throw Error("'{}' holds codes already; an export starts from wide "
                  "weights",
                  tensor.name);
    ExportPlan::Item item{
        tensor.name, source,
        isWideFloat(source.dtype) ? dtype.value_or(source.dtype) : source.dtype,
        schemeOf(tensor)};
    if (item.scheme)
      within(fmt::format("layer '{}'", layerOf(tensor)),
             [&] { quantize(item, tensor, format); });
    plan.items.push_back(std::move(item));
  }
  if (std::ranges::any_of(plan.items, &ExportPlan::Item::scheme))
    config["quantization_config"] = describeQuantization(format, layers);
  plan.config = config.dump(2) + '\n';
  return plan;
}

} // namespace fp8::rt
