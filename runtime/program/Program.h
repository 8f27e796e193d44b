//===- Program.h - An opened .fp8x file -------------------------*- C++ -*-===//

#ifndef FP8RT_PROGRAM_PROGRAM_H
#define FP8RT_PROGRAM_PROGRAM_H

#include "program/Mesh.h"
#include "support/File.h"

#include <memory>
#include <vector>

namespace fp8::rt {

/// A program that has passed validate(). It never changes.
class Program {
public:
  /// Copies what it needs from `file`. Errors begin with `origin`.
  Program(Bytes file, std::string_view origin);

  static std::shared_ptr<const Program> open(const std::filesystem::path &path);

  const fb::Program &root() const {
    return *flatbuffers::GetRoot<fb::Program>(buffer.data());
  }
  uint64_t checksum() const { return hash; }
  const Mesh &mesh() const { return ranks; }
  bool targetsCpu() const { return root().target()->string_view() == "cpu"; }

  const fb::Schedule &scheduleOf(unsigned rank) const;

  /// These throw Error if the index is out of range.
  const fb::Tensor &tensor(size_t index) const;
  const fb::Entry &entry(size_t index) const;

private:
  std::vector<std::byte> buffer;
  uint64_t hash = 0;
  Mesh ranks;
};

} // namespace fp8::rt

#endif // FP8RT_PROGRAM_PROGRAM_H
