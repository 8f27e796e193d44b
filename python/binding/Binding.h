//===- Binding.h - The parts of fp8c._runtime -------------------*- C++ -*-===//

#ifndef FP8_PYTHON_BINDING_BINDING_H
#define FP8_PYTHON_BINDING_BINDING_H

#include "fp8rt/Runtime.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

namespace fp8::python {

namespace nb = nanobind;

void bindProgram(nb::module_ &module);
void bindWeights(nb::module_ &module);
void bindSession(nb::module_ &module);
void bindSnapshot(nb::module_ &module);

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
