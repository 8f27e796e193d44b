//===- Config.h - A model's config.json ------------------------*- C++ -*-===//

#ifndef FP8RT_HUGGINGFACE_CONFIG_H
#define FP8RT_HUGGINGFACE_CONFIG_H

#include "support/Json.h"

#include <filesystem>

namespace fp8::rt {

constexpr const char *modelConfigName = "config.json";

/// Throws Error unless it is a JSON object.
OrderedJson readModelConfig(const std::filesystem::path &folder);

} // namespace fp8::rt

#endif // FP8RT_HUGGINGFACE_CONFIG_H
