//===- Binding.h - The parts of fp8c._runtime -------------------*- C++ -*-===//

#ifndef FP8_PYTHON_BINDING_BINDING_H
#define FP8_PYTHON_BINDING_BINDING_H

#include "fp8rt/Runtime.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <optional>

namespace fp8::python {

namespace nb = nanobind;

void bindProgram(nb::module_ &module);
void bindWeights(nb::module_ &module);
void bindSession(nb::module_ &module);
void bindSnapshot(nb::module_ &module);
void bindCheckpoint(nb::module_ &module);
void bindGroup(nb::module_ &module);
void bindExport(nb::module_ &module);
void bindTrace(nb::module_ &module);

/// PyTorch calls the default stream 0, and the driver CU_STREAM_LEGACY.
inline void *toCudaStream(std::optional<uintptr_t> stream) {
  constexpr uintptr_t legacyStream = 1;
  return reinterpret_cast<void *>(stream == 0 ? legacyStream
                                              : stream.value_or(0));
}

/// The calls and bytes that `count` gives, for each collective that was used.
template <typename Count>
nb::dict describeTraffic(Count count) {
  nb::dict counts;
  for (int kind = FP8RT_ALL_REDUCE; kind <= FP8RT_RECV; ++kind) {
    auto collective = fp8rt_collective(kind);
    auto [calls, bytes] = count(collective);
    if (calls > 0)
      counts[fp8rt_collective_name(collective)] = nb::make_tuple(calls, bytes);
  }
  return counts;
}

/// A tensor taken through DLPack. It keeps the tensor's memory alive.
class Array {
public:
  enum Access { Read, Write };

  /// Errors call it by `role` and `name`.
  Array(nb::handle object, Access access, const char *role, const char *name);

  const fp8rt_buffer &buffer() const { return view; }

private:
  nb::ndarray<nb::ro> array;
  fp8rt_buffer view;
};

struct Weights : fp8rt::Tensors {
  using Tensors::Tensors;
  /// Those that are not lent. A lent one belongs to its loan.
  std::vector<Array> arrays;
};

} // namespace fp8::python

#endif // FP8_PYTHON_BINDING_BINDING_H
