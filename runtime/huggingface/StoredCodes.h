//===- StoredCodes.h - Float8 layers in a model's files ---------*- C++ -*-===//

#ifndef FP8RT_HUGGINGFACE_STOREDCODES_H
#define FP8RT_HUGGINGFACE_STOREDCODES_H

#include "program/TensorSet.h"

#include <nlohmann/json_fwd.hpp>

namespace fp8::rt {

bool isFloat8Codes(fb::DType dtype);

/// The folder's config.json. Throws Error unless it is a JSON object.
nlohmann::ordered_json readModelConfig(const std::filesystem::path &folder);

/// The name of the scale that goes with `weight`, if that is float8 codes.
std::optional<std::string> findScale(const TensorSet &tensors,
                                     const std::string &weight);

/// Gives scales that are stored as plain bytes their type, e8m0.
void typeExponents(TensorSet &tensors);

} // namespace fp8::rt

#endif // FP8RT_HUGGINGFACE_STOREDCODES_H
