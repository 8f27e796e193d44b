//===- Program.cpp - What a program says of itself ------------------------===//

#include "Binding.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace fp8::python {
namespace {

// These are copies, so they may outlive their program.

struct Tensor {
  uint32_t index;
  std::string name, role, dtype;
  std::vector<int64_t> shape;
  std::vector<std::string> aliases;
  bool trained;
};

struct Entry {
  std::string name;
  std::vector<Tensor> inputs, outputs;
};

Tensor describeTensor(const fp8rt::Program &program, uint32_t index) {
  fp8rt::Program::Tensor tensor = program.tensor(index);
  std::vector<const char *> aliases = program.aliases(index);
  return {index,
          tensor.name,
          fp8rt_role_name(tensor.role),
          fp8rt_dtype_name(tensor.dtype),
          {tensor.shape, tensor.shape + tensor.dims},
          {aliases.begin(), aliases.end()},
          tensor.trained};
}

std::vector<Tensor> listTensors(const fp8rt::Program &program) {
  std::vector<Tensor> tensors(program.describe().tensors);
  for (uint32_t index = 0; index < tensors.size(); ++index)
    tensors[index] = describeTensor(program, index);
  return tensors;
}

std::vector<Entry> listEntries(const fp8rt::Program &program) {
  std::vector<Entry> entries;
  for (uint32_t index = 0; index < program.describe().entries; ++index) {
    fp8rt_entry_info info = program.entry(index);
    Entry &entry = entries.emplace_back(info.name);
    for (uint32_t tensor : std::span(info.inputs, info.input_count))
      entry.inputs.push_back(describeTensor(program, tensor));
    for (uint32_t tensor : std::span(info.outputs, info.output_count))
      entry.outputs.push_back(describeTensor(program, tensor));
  }
  return entries;
}

nb::dict describeMesh(const fp8rt::Program &program) {
  nb::dict mesh;
  for (uint32_t index = 0; index < program.describe().axes; ++index) {
    fp8rt_axis_info axis = program.axis(index);
    mesh[axis.name] = axis.size;
  }
  return mesh;
}

} // namespace

void bindProgram(nb::module_ &module) {
  using namespace nb::literals;
  using fp8rt::Program;
  nb::class_<Tensor>(module, "Tensor")
      .def_ro("index", &Tensor::index)
      .def_ro("name", &Tensor::name)
      .def_ro("role", &Tensor::role)
      .def_ro("dtype", &Tensor::dtype)
      .def_ro("shape", &Tensor::shape)
      .def_ro("aliases", &Tensor::aliases)
      .def_ro("trained", &Tensor::trained);
  nb::class_<Entry>(module, "Entry")
      .def_ro("name", &Entry::name)
      .def_ro("inputs", &Entry::inputs)
      .def_ro("outputs", &Entry::outputs);
  nb::class_<Program>(module, "Program")
      .def(
          "__init__",
          [](Program *self, const std::filesystem::path &path) {
            new (self) Program(path.string());
          },
          "path"_a)
      .def_prop_ro("target",
                   [](const Program &self) { return self.describe().target; })
      .def_prop_ro("checksum",
                   [](const Program &self) { return self.describe().checksum; })
      .def_prop_ro("mesh", describeMesh)
      .def_prop_ro("tensors", listTensors)
      .def_prop_ro("entries", listEntries)
      .def_prop_ro("listing", &Program::listing);
}

} // namespace fp8::python
