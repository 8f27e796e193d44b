//===- Writer.h - Writes one rank's shard files -----------------*- C++ -*-===//

#ifndef FP8RT_CHECKPOINT_WRITER_H
#define FP8RT_CHECKPOINT_WRITER_H

#include "checkpoint/Manifest.h"
#include "checkpoint/Shard.h"

namespace fp8::rt::checkpoint {

/// A piece that is yet to be written. Its box counts stored elements.
struct Parcel {
  std::string tensor;
  Box box;
  Array source;
};

/// Writes and syncs the files of `rank`. Returns a receipt for them.
std::string writeShards(const std::filesystem::path &folder, unsigned rank,
                        std::span<const Parcel> parcels);

/// Adds the files and pieces of a receipt to a manifest that has their tensors.
void addReceipt(Manifest &manifest, std::string_view receipt);

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_WRITER_H
