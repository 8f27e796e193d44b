//===- Manifest.h - What a checkpoint holds, and where ----------*- C++ -*-===//

#ifndef FP8RT_CHECKPOINT_MANIFEST_H
#define FP8RT_CHECKPOINT_MANIFEST_H

#include "checkpoint/Grid.h"

#include <map>

namespace fp8::rt::checkpoint {

constexpr const char *manifestName = "manifest.json";
constexpr unsigned currentVersion = 1;
constexpr const char *formatName = "fp8c-checkpoint";

/// The one box of a tensor that a file holds.
struct Piece {
  std::string file;
  Box box;
  /// Of the checksums of its blocks, which are in the file's header.
  std::string checksum;
};

struct Quantization {
  Grid grid;
  Packing packing;
  bool hasZeroPoints = false;

  /// The names of the scales of `tensor`, and then of any zero points.
  std::vector<std::string> factorsOf(const std::string &tensor) const;
};

/// As it is stored: scales are tensors of their own.
struct Tensor {
  fb::DType dtype;
  Shape shape;
  std::vector<Piece> pieces;
  std::optional<Quantization> quantization;
  std::string attributes;

  Shape shapeInValues() const {
    return quantization ? quantization->grid.shape() : shape;
  }
};

struct ShardFile {
  uint64_t bytes = 0;
  std::string headerChecksum;
};

struct Manifest {
  /// 0 if it was inferred from PyTorch's shards, and so has no checksums.
  unsigned version = currentVersion;
  std::string metadata;
  std::map<std::string, ShardFile> files;
  std::map<std::string, Tensor> tensors;
  /// Of all the rest, once it has been read.
  std::string checksum;

  /// Throws Error unless it is whole and valid.
  static Manifest parse(std::string_view text);
  std::string print() const;

  /// Throws Error unless its files lie in its folder, its pieces cover each
  /// tensor once, and all codes have their scales.
  void validate() const;
  /// Those of tensors, apart from scales and zero points.
  std::vector<std::string> names() const;
};

/// As the manifest has it.
std::string printQuantization(const Quantization &quantization);

/// Throws Error unless the pieces lie within `shape`, and cover it once. It
/// names each by its `file`.
void checkCover(const Shape &shape, std::span<const Piece> pieces);

/// Throws Error unless `text` is UTF-8.
void checkText(const std::string &text, const char *what);

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_MANIFEST_H
