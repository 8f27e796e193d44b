//===- TensorSet.h - Whole tensors, by name ---------------------*- C++ -*-===//

#ifndef FP8RT_PROGRAM_TENSORSET_H
#define FP8RT_PROGRAM_TENSORSET_H

#include "program/Box.h"
#include "program_generated.h"
#include "support/File.h"

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace fp8::rt {

/// The number of the GPU that holds some memory, or none for the host.
using Location = std::optional<unsigned>;

/// A view of a dense row-major tensor, whose data need not be aligned.
struct GivenTensor {
  fb::DType dtype;
  std::vector<int64_t> shape;
  Bytes data;
  /// The file that holds the data, if one does.
  std::shared_ptr<const MappedFile> file;
  Location gpu;
  /// If there is one, the data lasts as long as it does, and may be kept.
  std::shared_ptr<const void> loan;
  /// If there is one, `data` is empty, and boxes are read as they are needed.
  BoxReader reader;
};

class TensorSet {
public:
  /// Messages name the set by `origin`.
  explicit TensorSet(std::string origin = "the given tensors")
      : origin(std::move(origin)) {}

  /// Throws Error if the name is taken, or the data does not fit the shape.
  void add(const std::string &name, GivenTensor tensor);

  /// The same, but it takes the place of any tensor of that name.
  void put(const std::string &name, GivenTensor tensor);

  /// Takes over the entry `name` of `other`. Returns false if there is none.
  bool take(const std::string &name, TensorSet &other);

  /// Notes a tensor of a type that we lack. Only using it is an error.
  void addForeign(const std::string &name, std::string type);

  /// Throws Error if it has any such tensor.
  void checkTypes() const;

  bool contains(const std::string &name) const {
    return tensors.contains(name) || foreignTypes.contains(name);
  }

  /// Null if absent.
  const GivenTensor *find(const std::string &name) const;
  /// By its name, or else an alias.
  const GivenTensor *find(const fb::Tensor &wanted) const;

  /// What `wanted` is to be filled from; or null for state that is absent and
  /// no trained weight. Throws Error unless shape and type match; a weight or
  /// state may be of another wide float type.
  const GivenTensor *match(const fb::Tensor &wanted) const;

  const std::map<std::string, GivenTensor> &all() const { return tensors; }

private:
  void checkUnused(const std::string &name) const;

  std::string origin;
  std::map<std::string, GivenTensor> tensors;
  std::map<std::string, std::string> foreignTypes;
};

} // namespace fp8::rt

#endif // FP8RT_PROGRAM_TENSORSET_H
