//===- TensorSet.h - Whole tensors on the host, by name ---------*- C++ -*-===//

#ifndef FP8RT_PROGRAM_TENSORSET_H
#define FP8RT_PROGRAM_TENSORSET_H

#include "program_generated.h"
#include "support/File.h"

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace fp8::rt {

/// A view of a dense row-major tensor, whose data need not be aligned.
struct HostTensor {
  fb::DType dtype;
  std::vector<int64_t> shape;
  Bytes data;
  /// The file that holds the data, if one does.
  std::shared_ptr<const MappedFile> file;
};

class TensorSet {
public:
  /// Messages name the set by `origin`.
  explicit TensorSet(std::string origin = "the given tensors")
      : origin(std::move(origin)) {}

  /// Throws Error if the name is taken, or the data does not fit the shape.
  void add(const std::string &name, HostTensor tensor);

  /// Notes a tensor of a type that we lack. Only using it is an error.
  void addForeign(const std::string &name, std::string type);

  /// Null if absent.
  const HostTensor *find(const std::string &name) const;

  /// What `wanted` is to be filled from, or null for state that is absent.
  /// Throws Error unless shape and type match; a weight or state may be of
  /// another wide float type.
  const HostTensor *match(const fb::Tensor &wanted) const;

  const std::map<std::string, HostTensor> &all() const { return tensors; }

private:
  void checkUnused(const std::string &name) const;

  std::string origin;
  std::map<std::string, HostTensor> tensors;
  std::map<std::string, std::string> foreignTypes;
};

} // namespace fp8::rt

#endif // FP8RT_PROGRAM_TENSORSET_H
