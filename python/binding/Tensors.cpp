//===- Tensors.cpp - Tensors from Python, and sets of them ----------------===//

#include "Binding.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>

namespace fp8::python {
namespace {

using Code = nb::dlpack::dtype_code;

/// In the order of fp8rt_dtype.
constexpr auto dtypes =
    std::to_array<std::pair<Code, uint8_t>>({{Code::Float, 32},
                                             {Code::Float, 16},
                                             {Code::Bfloat, 16},
                                             {Code::Float, 64},
                                             {Code::Float8_E4M3FN, 8},
                                             {Code::Float8_E5M2, 8},
                                             {Code::Float8_E4M3FNUZ, 8},
                                             {Code::Float8_E5M2FNUZ, 8},
                                             {Code::Float8_E8M0FNU, 8},
                                             {Code::Bool, 8},
                                             {Code::Int, 8},
                                             {Code::UInt, 8},
                                             {Code::Int, 16},
                                             {Code::Int, 32},
                                             {Code::Int, 64}});
static_assert(dtypes.size() == FP8RT_I64 + 1);

bool isRowMajor(const nb::ndarray<nb::ro> &array) {
  int64_t expected = 1;
  for (size_t dim = array.ndim(); dim-- > 0; expected *= array.shape(dim))
    if (array.shape(dim) > 1 && array.stride(dim) != expected)
      return array.size() == 0;
  return true;
}

template <typename NdArray>
bool import(nb::handle object, nb::ndarray<nb::ro> &array) {
  NdArray imported;
  if (!nb::try_cast(object, imported, /*convert=*/false) ||
      !imported.is_valid())
    return false;
  array = nb::ndarray<nb::ro>(imported);
  return true;
}

} // namespace

Array::Array(nb::handle object, Access access, const char *role,
             const char *name) {
  auto refuse = [&](const char *reason) {
    throw fp8rt::Error(std::string(role) + " '" + name + "' " + reason);
  };
  if (access == Read && !import<nb::ndarray<nb::ro>>(object, array))
    refuse("is not a tensor that DLPack can export");
  if (access == Write && !import<nb::ndarray<>>(object, array))
    refuse("is not a writable tensor that DLPack can export");

  const auto *dtype = std::ranges::find(
      dtypes, std::pair(Code(array.dtype().code), array.dtype().bits));
  if (dtype == dtypes.end() || array.dtype().lanes != 1)
    refuse("has an element type that the runtime lacks");
  if (!isRowMajor(array))
    refuse("is not contiguous");
  bool onGpu = array.device_type() == nb::device::cuda::value;
  if (!onGpu && array.device_type() != nb::device::cpu::value &&
      array.device_type() != nb::device::cuda_host::value)
    refuse("is in neither host nor CUDA memory");
  view = {.data = const_cast<void *>(array.data()),
          .dtype = fp8rt_dtype(dtype - dtypes.begin()),
          .dims = array.ndim(),
          .shape = array.shape_ptr(),
          .memory = onGpu ? FP8RT_CUDA : FP8RT_HOST,
          .gpu = onGpu ? uint32_t(array.device_id()) : 0};
}

void bindWeights(nb::module_ &module) {
  using namespace nb::literals;
  auto create = [](Weights *self, const nb::mapping &tensors,
                   const std::optional<std::filesystem::path> &path,
                   bool lend) {
    Weights weights = path ? Weights(path->string()) : Weights();
    for (nb::handle key : tensors) {
      auto name = nb::cast<std::string>(key);
      Array array(nb::object(tensors[key]), Array::Read, "tensor",
                  name.c_str());
      if (lend) {
        // An array takes the GIL as it goes, on whichever thread that is.
        fp8rt_loan loan{[](void *lent) { delete static_cast<Array *>(lent); },
                        new Array(array)};
        weights.put(name, array.buffer(), &loan);
      } else {
        weights.put(name, weights.arrays.emplace_back(array).buffer());
      }
    }
    new (self) Weights(std::move(weights));
  };
  nb::class_<Weights>(module, "Weights")
      .def("__init__", create, "tensors"_a = nb::dict(), "path"_a = nb::none(),
           nb::kw_only(), "lend"_a = false)
      .def("__contains__", [](const Weights &self, const std::string &name) {
        return self.contain(name);
      });
}

} // namespace fp8::python
