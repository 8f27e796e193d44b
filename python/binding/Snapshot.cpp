//===- Snapshot.cpp - Notices changes to Python's containers --------------===//
//
// Before each call, fp8c checks that a module's attributes are the objects that
// they were. A language model has thousands, and a loop in Python would cost
// more than all the rest of the call's overhead.
//
//===----------------------------------------------------------------------===//

#include "Binding.h"

#include <algorithm>
#include <vector>

namespace fp8::python {
namespace {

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

  bool isCurrent() const {
    auto holds = [](const auto &fact) { return fact.holds(); };
    return std::ranges::all_of(lengths, holds) &&
           std::ranges::all_of(items, holds) &&
           std::ranges::all_of(entries, holds);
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
      .def("is_current", &Snapshot::isCurrent);
}

} // namespace fp8::python
