//===- Handles.h - What the C API's handles hold ----------------*- C++ -*-===//

#ifndef FP8RT_API_HANDLES_H
#define FP8RT_API_HANDLES_H

#include "fp8rt/fp8rt.h"
#include "program/Program.h"
#include "program/TensorSet.h"
#include "support/Error.h"

#include <mutex>

// NOLINTBEGIN(readability-identifier-naming): the C API names these.
struct fp8rt_tensors {
  fp8::rt::TensorSet set;
  /// Whole copies of a checkpoint's tensors, for those who have asked for data.
  mutable std::map<std::string, std::vector<std::byte>> assembled;
  mutable std::mutex mutex;
};

struct fp8rt_program {
  std::shared_ptr<const fp8::rt::Program> program;
  mutable std::once_flag listed;
  mutable std::string listing;
};
// NOLINTEND(readability-identifier-naming)

namespace fp8::rt {

/// The status for the exception that is being handled.
fp8rt_status currentFailure() noexcept;

/// Runs the body of an API function.
template <typename Body>
fp8rt_status guard(Body body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return currentFailure();
  }
}

template <typename T>
T *notNull(T *pointer, const char *name) {
  if (!pointer)
    throw Error("the argument '{}' is null", name);
  return pointer;
}

/// A caller's buffer, which may be null if it is empty.
inline Bytes bufferOf(const void *data, size_t bytes) {
  return {static_cast<const std::byte *>(bytes ? notNull(data, "data") : data),
          bytes};
}

} // namespace fp8::rt

#endif // FP8RT_API_HANDLES_H
