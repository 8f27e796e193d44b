//===- Writer.h - Writes a Hugging Face folder ------------------*- C++ -*-===//

#ifndef FP8RT_HUGGINGFACE_WRITER_H
#define FP8RT_HUGGINGFACE_WRITER_H

#include "huggingface/Plan.h"

#include <set>

namespace fp8::rt {

/// Its methods are those of fp8rt_export. The files are laid out at the start,
/// so each tensor goes straight to its place.
class ModelWriter {
public:
  ModelWriter(const std::filesystem::path &path,
              std::span<const ModelTensor> tensors,
              const ExportOptions &options);

  void write(const std::string &name, const GivenTensor &tensor);
  void finish();

private:
  /// A hidden folder, which goes with its owner.
  struct Scratch {
    Scratch() = default;
    Scratch(const Scratch &) = delete;
    Scratch &operator=(const Scratch &) = delete;
    ~Scratch();

    std::filesystem::path path;
  };

  struct Place {
    std::string file;
    size_t offset;
  };

  void layOut(uint64_t maxShardBytes);
  void checkReplaceable() const;
  ByteSink sinkOf(const std::string &name) const;

  std::filesystem::path target;
  ExportPlan plan;
  Scratch draft;
  std::map<std::string, Place> places;
  std::set<std::string> unwritten;
};

} // namespace fp8::rt

#endif // FP8RT_HUGGINGFACE_WRITER_H
