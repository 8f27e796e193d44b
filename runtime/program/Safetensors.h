//===- Safetensors.h - The file format of tensors ---------------*- C++ -*-===//

#ifndef FP8RT_PROGRAM_SAFETENSORS_H
#define FP8RT_PROGRAM_SAFETENSORS_H

#include "program/TensorSet.h"

namespace fp8::rt {

/// Maps the file, which must be well formed throughout. No data is read yet.
TensorSet readSafetensors(const std::filesystem::path &path);

/// Writes the file whole or not at all.
void writeSafetensors(const std::filesystem::path &path,
                      const TensorSet &tensors);

} // namespace fp8::rt

#endif // FP8RT_PROGRAM_SAFETENSORS_H
