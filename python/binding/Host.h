//===- Host.h - Python as the host of a family of sessions ------*- C++ -*-===//

#ifndef FP8_PYTHON_BINDING_HOST_H
#define FP8_PYTHON_BINDING_HOST_H

#include "Binding.h"

#include <semaphore>

namespace fp8::python {

/// Serves the runtime's callbacks, and lets one thread at a time use the
/// family.
///
/// A callback that raises leaves its exception pending on the thread and fails.
/// That exception then takes the place of the runtime's error.
class Host {
public:
  /// `store` may be None.
  explicit Host(nb::object store) : store(std::move(store)) {}
  Host(const Host &) = delete;

  /// Options that call back here.
  fp8rt::SessionOptions options() const;

  /// Runs `work` in its turn, without the GIL.
  template <typename Work>
  auto run(Work work) {
    Turn turn(*this);
    try {
      nb::gil_scoped_release unlocked;
      return work();
    } catch (const fp8rt::Error &) {
      if (PyErr_Occurred())
        throw nb::python_error();
      throw;
    }
  }

  /// Frees the session now, or after the work in progress. Python may collect
  /// one at any time, even within a callback.
  void retire(fp8rt::Session session);

private:
  class Turn {
  public:
    explicit Turn(Host &host);
    Turn(const Turn &) = delete;
    ~Turn() { host.endTurn(); }

  private:
    Host &host;
  };

  void endTurn();

  static int set(void *context, const char *key, const void *value,
                 size_t bytes);
  static int get(void *context, const char *key, double timeout,
                 const void **value, size_t *bytes);

  nb::object store;
  fp8rt_store callbacks{this, set, get};
  /// The latest that get() handed out.
  std::string lastValue;
  std::binary_semaphore idle{1};
  /// Guarded by the GIL.
  std::vector<fp8rt::Session> retired;
};

} // namespace fp8::python

#endif // FP8_PYTHON_BINDING_HOST_H
