//===- Snapshot.cpp - Notices changes to containers and tensors -----------===//
//
// Before each call, fp8c checks that a module's attributes and weights are what
// they were. A language model has thousands, and a loop in Python would cost
// more than all the rest of the call's overhead.
//
//===----------------------------------------------------------------------===//

#include "Binding.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

namespace fp8::python {
namespace {

/// The start of DLPack's DLPackExchangeAPI, which nanobind does not declare.
struct ExchangeApi {
  uint32_t major, minor;
  const void *olderVersion, *allocate, *toManaged, *fromManaged;
  /// Describes a tensor without allocating. Returns 0 on success.
  int (*view)(void *tensor, nb::dlpack::dltensor *result);
};

/// Where a tensor is, how it is laid out, and what tells that it was written.
class TensorState {
public:
  TensorState(PyObject *tensor, PyObject *versionName)
      : tensor(tensor), versionName(versionName), api(apiOf(tensor)) {
    nb::dlpack::dltensor view;
    if (api->view(tensor, &view) != 0)
      throw nb::python_error();
    data = dataOf(view);
    layout = layoutOf(view);
    version = versionNow();
    if (view.device.device_type == nb::device::cpu::value) {
      sampleBytes = std::min(sample.size(), leadingBytes(view));
      std::memcpy(sample.data(), data, sampleBytes);
    }
  }

  /// Each sample is on a page of its own, so waiting for them in turn is slow.
  void prefetch() const {
    __builtin_prefetch(tensor);
    if (sampleBytes > 0)
      __builtin_prefetch(data);
  }

  bool holds() const {
    nb::dlpack::dltensor view;
    if (api->view(tensor, &view) != 0) {
      PyErr_Clear();
      return false;
    }
    return dataOf(view) == data && layoutOf(view) == layout &&
           versionNow() == version &&
           std::memcmp(sample.data(), data, sampleBytes) == 0;
  }

private:
  static const ExchangeApi *apiOf(nb::handle tensor) {
    nb::object capsule = tensor.type().attr("__dlpack_c_exchange_api__");
    const auto *api = static_cast<const ExchangeApi *>(
        PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    if (!api)
      throw nb::python_error();
    if (api->major != 1)
      throw nb::type_error("this PyTorch does not speak DLPack 1");
    return api;
  }

  static const std::byte *dataOf(const nb::dlpack::dltensor &view) {
    return static_cast<const std::byte *>(view.data) + view.byte_offset;
  }

  /// A hash of the element type, shape and strides.
  static uint64_t layoutOf(const nb::dlpack::dltensor &view) {
    constexpr uint64_t multiplier = 0x9E3779B97F4A7C15;
    uint64_t hash = uint64_t(view.dtype.code) << 8 | view.dtype.bits;
    for (int32_t dim = 0; dim < view.ndim; ++dim)
      for (int64_t number : {view.shape[dim], view.strides[dim]})
        hash = hash * multiplier + uint64_t(number);
    return hash;
  }

  /// How many bytes from the first on are the tensor's own.
  static size_t leadingBytes(const nb::dlpack::dltensor &view) {
    int64_t elements = 1;
    for (int32_t dim = view.ndim; dim-- > 0;)
      if (view.strides[dim] == elements)
        elements *= view.shape[dim];
    return size_t(elements) * view.dtype.bits / 8;
  }

  int64_t versionNow() const {
    return versionName ? nb::cast<int64_t>(nb::getattr(tensor, versionName))
                       : 0;
  }

  PyObject *tensor;
  /// Null if PyTorch does not count this tensor's writes.
  PyObject *versionName;
  const ExchangeApi *api;
  const std::byte *data;
  uint64_t layout;
  int64_t version;
  size_t sampleBytes = 0;
  std::array<std::byte, 32> sample{};
};

class Snapshot {
public:
  void addEntries(const nb::dict &dict, const nb::set &keys) {
    PyObject *key = nullptr, *value = nullptr;
    for (Py_ssize_t position = 0, next = 0;
         PyDict_Next(dict.ptr(), &next, &key, &value); position = next)
      if (keys.contains(nb::handle(key)))
        entries.push_back({hold(dict), position, hold(key), hold(value)});
  }

  void addItems(const nb::list &list) {
    for (size_t index = 0; index < list.size(); ++index)
      items.push_back({hold(list), Py_ssize_t(index), hold(list[index])});
  }

  void addLength(nb::handle container) {
    lengths.push_back({hold(container), Py_ssize_t(nb::len(container))});
  }

  void addTensor(nb::handle tensor, bool hasVersion) {
    nb::object name = nb::steal(PyUnicode_InternFromString("_version"));
    tensors.emplace_back(hold(tensor), hasVersion ? hold(name) : nullptr);
  }

  bool isCurrent() const {
    for (const TensorState &tensor : tensors)
      tensor.prefetch();
    auto holds = [](const auto &fact) { return fact.holds(); };
    return std::ranges::all_of(lengths, holds) &&
           std::ranges::all_of(items, holds) &&
           std::ranges::all_of(entries, holds) &&
           std::ranges::all_of(tensors, holds);
  }

  static int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    if (nb::inst_ready(self))
      Py_VISIT(nb::inst_ptr<Snapshot>(self)->held.ptr());
    return 0;
  }

private:
  /// Going straight to a position is several times faster than a lookup. An
  /// entry that has only moved counts as changed, which does no harm.
  struct Entry {
    PyObject *dict;
    Py_ssize_t position;
    PyObject *key, *value;

    bool holds() const {
      Py_ssize_t next = position;
      PyObject *keyNow = nullptr, *valueNow = nullptr;
      return PyDict_Next(dict, &next, &keyNow, &valueNow) && keyNow == key &&
             valueNow == value;
    }
  };

  struct Item {
    PyObject *list;
    Py_ssize_t index;
    PyObject *value;

    bool holds() const {
      return index < PyList_Size(list) && PyList_GetItem(list, index) == value;
    }
  };

  struct Length {
    PyObject *container;
    Py_ssize_t length;

    bool holds() const { return PyObject_Size(container) == length; }
  };

  /// Keeps an object alive, so that no other can take its address.
  PyObject *hold(nb::handle object) {
    held.append(object);
    return object.ptr();
  }

  nb::list held;
  std::vector<Entry> entries;
  std::vector<Item> items;
  std::vector<Length> lengths;
  std::vector<TensorState> tensors;
};

} // namespace

void bindSnapshot(nb::module_ &module) {
  static PyType_Slot slots[] = {
      {Py_tp_traverse, reinterpret_cast<void *>(Snapshot::traverse)},
      {0, nullptr}};
  nb::class_<Snapshot>(module, "Snapshot", nb::type_slots(slots))
      .def(nb::init<>())
      .def("add_entries", &Snapshot::addEntries)
      .def("add_items", &Snapshot::addItems)
      .def("add_length", &Snapshot::addLength)
      .def("add_tensor", &Snapshot::addTensor)
      .def("is_current", &Snapshot::isCurrent);
}

} // namespace fp8::python
