//===- ModelFolder.h - A Hugging Face model's weights -----------*- C++ -*-===//

#ifndef FP8RT_PROGRAM_MODELFOLDER_H
#define FP8RT_PROGRAM_MODELFOLDER_H

#include "program/TensorSet.h"

namespace fp8::rt {

constexpr const char *modelFileName = "model.safetensors";
constexpr const char *modelIndexName = "model.safetensors.index.json";

/// Maps the folder's model.safetensors, or else the shards that its
/// model.safetensors.index.json lists. No data is read yet.
TensorSet readModelFolder(const std::filesystem::path &folder);

/// Whether it has either of those files.
bool isModelFolder(const std::filesystem::path &folder);

} // namespace fp8::rt

#endif // FP8RT_PROGRAM_MODELFOLDER_H
