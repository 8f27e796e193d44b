//===- Checkpoint.h - A checkpoint that is open -----------------*- C++ -*-===//

#ifndef FP8RT_CHECKPOINT_CHECKPOINT_H
#define FP8RT_CHECKPOINT_CHECKPOINT_H

#include "checkpoint/Manifest.h"
#include "program/Safetensors.h"

#include <mutex>

namespace fp8::rt::checkpoint {

/// A manifest, and shard files whose headers match it. Any number of threads
/// may use one.
class Checkpoint {
public:
  /// A piece, where it lies in its file. Nothing has checked the data.
  struct Stored {
    const MappedFile *file;
    Bytes data;
    /// Of its blocks. Empty if the checkpoint has none.
    std::string_view checksums;
  };

  /// Reads the manifest, once this process has finished saving to `path`.
  explicit Checkpoint(const std::string &path);

  /// The same, with all files open. So it outlasts a save over its path.
  static std::shared_ptr<const Checkpoint> open(const std::string &path);

  /// Opens every `shares`th file, from `share` on.
  void openFiles(unsigned share, unsigned shares) const;

  /// Opens the piece's file, if need be.
  Stored find(const std::string &tensor, const Piece &piece) const;

  /// The first of these names that it has; or null.
  const std::string *choose(std::span<const std::string> names) const;

  /// How messages about reading it begin.
  std::string subject() const { return subjectOf(path); }
  static std::string subjectOf(std::string_view path);

  const std::string path;
  const std::filesystem::path folder;
  const Manifest manifest;

private:
  struct File {
    /// What the manifest puts in it.
    std::map<std::string, const Piece *> pieces;
    std::optional<TensorSet> tensors;
    SafetensorsHeader header;
  };

  const File &openFile(const std::string &name) const;
  void checkPiece(const TensorSet &tensors, const Metadata &metadata,
                  const std::string &tensor, const Piece &piece) const;

  mutable std::mutex mutex;
  mutable std::map<std::string, File> files;
};

/// Whether `path` is a checkpoint, and not a model's folder or a file.
bool isCheckpoint(const std::string &path);

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_CHECKPOINT_H
