//===- Export.cpp - Hugging Face folders, a tensor at a time --------------===//

#include "fp8rt/export.h"
#include "Binding.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace fp8::python {
namespace {

using Path = std::filesystem::path;
/// Name, type, shape, kind, and the tensor that it is tied to.
using Announced = std::tuple<std::string, std::string, std::vector<int64_t>,
                             int, std::optional<std::string>>;

struct Export {
  std::unique_ptr<fp8rt_export, void (*)(fp8rt_export *)> folder;
};

fp8rt_dtype dtypeNamed(const std::string &name) {
  for (int dtype = FP8RT_F32; dtype <= FP8RT_I64; ++dtype)
    if (name == fp8rt_dtype_name(fp8rt_dtype(dtype)))
      return fp8rt_dtype(dtype);
  throw fp8rt::Error("there is no type '" + name + "'");
}

void createExport(Export *self, const Path &path,
                  const std::vector<Announced> &announced, const Path &base,
                  const std::string &recipe, const std::string &skip,
                  const std::string &format, const std::string &dtype,
                  uint64_t maxShardBytes) {
  std::vector<fp8rt_export_tensor> tensors;
  tensors.reserve(announced.size());
  for (const auto &[name, type, shape, kind, tiedTo] : announced)
    tensors.push_back(
        {{name.c_str(), dtypeNamed(type), shape.size(), shape.data()},
         fp8rt_export_kind(kind),
         tiedTo ? tiedTo->c_str() : nullptr});
  fp8rt_export_options options{.struct_size = sizeof options,
                               .base = base.c_str(),
                               .recipe = recipe.c_str(),
                               .skip = skip.c_str(),
                               .format = format.c_str(),
                               .dtype = dtype.c_str(),
                               .max_shard_bytes = maxShardBytes};
  new (self) Export{{fp8rt::detail::call<fp8rt_export *>(
                         fp8rt_export_create, path.c_str(), tensors.data(),
                         tensors.size(), &options),
                     fp8rt_export_free}};
}

void write(Export &self, const std::string &name, nb::handle tensor) {
  Array array(tensor, Array::Read, "tensor", name.c_str());
  nb::gil_scoped_release unlocked;
  fp8rt::check(
      fp8rt_export_write(self.folder.get(), name.c_str(), &array.buffer()));
}

} // namespace

void bindExport(nb::module_ &module) {
  using namespace nb::literals;
  nb::class_<Export>(module, "Export")
      .def("__init__", createExport, "path"_a, "tensors"_a, nb::kw_only(),
           "base"_a, "recipe"_a, "skip"_a = "", "format"_a = "", "dtype"_a = "",
           "max_shard_bytes"_a = 0)
      .def("write", write, "name"_a, "tensor"_a)
      .def(
          "finish",
          [](Export &self) {
            fp8rt::check(fp8rt_export_finish(self.folder.get()));
          },
          nb::call_guard<nb::gil_scoped_release>())
      .def("close", [](Export &self) { self.folder.reset(); });
}

} // namespace fp8::python
