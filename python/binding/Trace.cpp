//===- Trace.cpp - A trace, from Python -----------------------------------===//

#include "Host.h"

#include "fp8rt/Tracing.h"

#include <nanobind/stl/filesystem.h>

namespace fp8::python {
namespace {

class Trace {
public:
  Trace(nb::object store, uint32_t rank, uint32_t size, double timeout,
        uint64_t maxSteps)
      : host(std::move(store)), trace(host.run([&] {
          fp8rt::SessionOptions options = host.options();
          options.rank = rank;
          options.world_size = size;
          options.timeout_seconds = timeout;
          return fp8rt::Trace(options, maxSteps);
        })) {}

  uint64_t finish(const std::filesystem::path &path) {
    return host.run([&] {
      if (!trace)
        throw fp8rt::Error("the trace has been closed");
      return trace->finish(path.string());
    });
  }

  void close() {
    host.run([&] { trace.reset(); });
  }

private:
  Host host;
  std::optional<fp8rt::Trace> trace;
};

} // namespace

void bindTrace(nb::module_ &module) {
  using namespace nb::literals;
  nb::class_<Trace>(module, "Trace")
      .def(nb::init<nb::object, uint32_t, uint32_t, double, uint64_t>(),
           nb::kw_only(), "store"_a = nb::none(), "rank"_a = 0,
           "world_size"_a = 1, "timeout"_a = 300.0, "max_steps"_a = 0)
      .def("finish", &Trace::finish, "path"_a)
      .def("close", &Trace::close);
}

} // namespace fp8::python
