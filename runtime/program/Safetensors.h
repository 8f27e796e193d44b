//===- Safetensors.h - The file format of tensors ---------------*- C++ -*-===//

#ifndef FP8RT_PROGRAM_SAFETENSORS_H
#define FP8RT_PROGRAM_SAFETENSORS_H

#include "program/TensorSet.h"

namespace fp8::rt {

using Metadata = std::map<std::string, std::string>;

/// What a file has beside its tensors.
struct SafetensorsHeader {
  std::shared_ptr<const MappedFile> file;
  /// All that comes before the data.
  Bytes bytes;
  Metadata metadata;
};

/// Maps the file, which must be well formed throughout. No data is read yet.
TensorSet readSafetensors(const std::filesystem::path &path,
                          SafetensorsHeader *header = nullptr);

struct SafetensorsEntry {
  std::string name;
  fb::DType dtype;
  Shape shape;
};

/// All that comes before the data of `entries`, which it sorts into the order
/// of that data.
std::string layOutSafetensors(std::vector<SafetensorsEntry> &entries,
                              const Metadata &metadata = {});

/// Writes the file whole or not at all.
void writeSafetensors(const std::filesystem::path &path,
                      const TensorSet &tensors);

} // namespace fp8::rt

#endif // FP8RT_PROGRAM_SAFETENSORS_H
