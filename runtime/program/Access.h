//===- Access.h - Conveniences for reading a program ------------*- C++ -*-===//

#ifndef FP8RT_PROGRAM_ACCESS_H
#define FP8RT_PROGRAM_ACCESS_H

#include "program_generated.h"
#include "support/Error.h"

#include <optional>
#include <span>
#include <vector>

namespace fp8::rt {

using Calls = flatbuffers::Vector<flatbuffers::Offset<fb::Call>>;

/// Those of its refresh too.
std::vector<const fb::Call *> allCallsOf(const fb::Sequence &sequence);

/// A vector of scalars; an absent one is empty.
template <typename T>
std::span<const T> spanOf(const flatbuffers::Vector<T> *vector) {
  return vector ? std::span(vector->data(), vector->size())
                : std::span<const T>();
}

/// The table at `index`. Throws Error, naming it a `noun`, if there is none.
template <typename T>
const T &at(const flatbuffers::Vector<flatbuffers::Offset<T>> *tables,
            size_t index, std::string_view noun) {
  if (index >= tables->size())
    throw Error("there is no {} {}; the count is {}", noun, index,
                tables->size());
  return *tables->Get(index);
}

/// The names that users see, such as "weight" and "all_reduce".
const char *nameOf(fb::Role role);
const char *nameOf(fb::CollectiveKind kind);

std::vector<std::string_view> aliasesOf(const fb::Tensor &tensor);

/// A slice that a step writes, and the type of its elements if that is known.
struct Result {
  const fb::Slice *slice;
  std::optional<fb::DType> dtype;
};

/// A launch from an older compiler lists none.
std::vector<Result> resultsOf(const fb::Step &step);

/// Every slice that the step reads or writes.
std::vector<const fb::Slice *> slicesOf(const fb::Step &step);

/// The size of one member's piece of the collective's `index`th buffer.
size_t pieceBytes(const fb::Collective &collective, size_t index,
                  unsigned members);

/// The number of buffers that the collective carries.
size_t countBuffers(const fb::Collective &collective);

} // namespace fp8::rt

#endif // FP8RT_PROGRAM_ACCESS_H
