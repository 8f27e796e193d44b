//===- Host.cpp - Python as the host of a family of sessions --------------===//

#include "Host.h"

#include <thread>
#include <utility>

namespace fp8::python {

using namespace std::chrono_literals;

static void checkSignals() {
  if (PyErr_CheckSignals() != 0)
    throw nb::python_error();
}

/// Returns 0 if `body` succeeds.
template <typename Body>
static int callBack(Body body) noexcept {
  nb::gil_scoped_acquire locked;
  if (PyErr_Occurred())
    return 1;
  try {
    body();
    return 0;
  } catch (nb::python_error &error) {
    error.restore();
  } catch (const std::exception &error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return 1;
}

fp8rt::SessionOptions Host::options() const {
  fp8rt::SessionOptions options;
  options.interrupted = [](void *) { return callBack(checkSignals); };
  options.store = store.is_none() ? nullptr : &callbacks;
  return options;
}

int Host::set(void *context, const char *key, const void *value, size_t bytes) {
  return callBack([&] {
    static_cast<Host *>(context)->store.attr("set")(key,
                                                    nb::bytes(value, bytes));
  });
}

/// It polls, because a store's own wait does not heed Ctrl-C.
int Host::get(void *context, const char *key, double timeout,
              const void **value, size_t *bytes) {
  Host &host = *static_cast<Host *>(context);
  auto start = std::chrono::steady_clock::now();
  return callBack([&] {
    nb::list keys;
    keys.append(key);
    for (auto pause = 1ms; !nb::bool_(host.store.attr("check")(keys));
         pause = std::min(2 * pause, 16ms)) {
      checkSignals();
      if (std::chrono::steady_clock::now() - start >
          std::chrono::duration<double>(timeout)) {
        PyErr_SetObject(PyExc_TimeoutError,
                        nb::str("timed out after {:g} s waiting for another "
                                "rank to set '{}'")
                            .format(timeout, key)
                            .ptr());
        throw nb::python_error();
      }
      nb::gil_scoped_release unlocked;
      std::this_thread::sleep_for(pause);
    }
    auto found = nb::cast<nb::bytes>(host.store.attr("get")(key));
    host.lastValue.assign(found.c_str(), found.size());
    *value = host.lastValue.data();
    *bytes = host.lastValue.size();
  });
}

Host::Turn::Turn(Host &host) : host(host) {
  for (bool ours = host.idle.try_acquire(); !ours;) {
    checkSignals();
    nb::gil_scoped_release unlocked;
    ours = host.idle.try_acquire_for(50ms);
  }
}

void Host::endTurn() {
  while (!retired.empty()) {
    std::vector<fp8rt::Session> going = std::exchange(retired, {});
    // The ranks' threads need the GIL to give back what was lent.
    nb::gil_scoped_release unlocked;
    going.clear();
  }
  idle.release();
}

void Host::retire(fp8rt::Session session) {
  retired.push_back(std::move(session));
  if (idle.try_acquire())
    endTurn();
}

} // namespace fp8::python
