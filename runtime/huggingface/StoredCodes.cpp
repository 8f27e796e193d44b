//===- StoredCodes.cpp - Float8 layers in a model's files -----------------===//

#include "huggingface/StoredCodes.h"

#include "support/Error.h"

#include <nlohmann/json.hpp>

namespace fp8::rt {

using Json = nlohmann::ordered_json;

bool isFloat8Codes(fb::DType dtype) {
  using enum fb::DType;
  return dtype == E4M3 || dtype == E5M2 || dtype == E4M3FNUZ ||
         dtype == E5M2FNUZ;
}

Json readModelConfig(const std::filesystem::path &folder) {
  std::filesystem::path path = folder / "config.json";
  MappedFile file(path);
  try {
    Json config = Json::parse(file.bytes().begin(), file.bytes().end());
    if (!config.is_object())
      throw Error("'{}' does not hold a JSON object", path.string());
    return config;
  } catch (const Json::exception &error) {
    throw Error("'{}' is not valid JSON: {}", path.string(), error.what());
  }
}

std::optional<std::string> findScale(const TensorSet &tensors,
                                     const std::string &weight) {
  auto found = tensors.all().find(weight);
  if (found != tensors.all().end() && isFloat8Codes(found->second.dtype))
    for (const char *suffix : {"_scale", "_scale_inv"})
      if (tensors.contains(weight + suffix))
        return weight + suffix;
  return std::nullopt;
}

void typeExponents(TensorSet &tensors) {
  for (const auto &entry : tensors.all()) {
    std::optional<std::string> name = findScale(tensors, entry.first);
    auto found = name ? tensors.all().find(*name) : tensors.all().end();
    if (found == tensors.all().end() || found->second.dtype != fb::DType::U8)
      continue;
    GivenTensor scale = found->second;
    scale.dtype = fb::DType::E8M0;
    tensors.put(found->first, std::move(scale));
  }
}

} // namespace fp8::rt
