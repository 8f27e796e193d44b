//===- Session.cpp - A session, from Python -------------------------------===//

#include "Checkpoint.h"
#include "Host.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

namespace fp8::python {
namespace {

class Session {
public:
  Session(std::shared_ptr<Host> host, const fp8rt::Program &program,
          fp8rt::Session session)
      : host(std::move(host)), owner(nb::find(program)), program(program),
        session(std::move(session)) {}
  Session(const Session &) = delete;
  ~Session() { host->retire(std::move(session)); }

  template <typename Work>
  auto run(Work work) {
    return host->run([&] { return work(session); });
  }

  std::unique_ptr<Session> sibling(const fp8rt::Program &other,
                                   bool shareState) {
    return std::make_unique<Session>(host, other, host->run([&] {
      return fp8rt::Session(other, session, shareState);
    }));
  }

  size_t call(uint32_t index, const nb::sequence &inputs,
              const nb::sequence &outputs, std::optional<uintptr_t> stream) {
    fp8rt_entry_info entry = program.entry(index);
    size_t inputCount = nb::len(inputs), outputCount = nb::len(outputs);
    if (inputCount != entry.input_count || outputCount != entry.output_count)
      throw fp8rt::Error(
          nb::str("entry '{}' has {} inputs and {} outputs, not {} and {}")
              .format(entry.name, entry.input_count, entry.output_count,
                      inputCount, outputCount)
              .c_str());

    std::vector<Array> arrays;
    std::vector<fp8rt_buffer> buffers;
    arrays.reserve(inputCount + outputCount);
    buffers.reserve(inputCount + outputCount);
    for (size_t i = 0; i < inputCount; ++i)
      arrays.push_back(take(inputs[i], entry.inputs[i], Array::Read));
    for (size_t i = 0; i < outputCount; ++i)
      arrays.push_back(take(outputs[i], entry.outputs[i], Array::Write));
    for (const Array &array : arrays)
      buffers.push_back(array.buffer());

    return host->run([&] {
      return session.call(index, std::span(buffers).first(inputCount),
                          std::span(buffers).last(outputCount),
                          toCudaStream(stream));
    });
  }

  void read(uint32_t tensor, const nb::object &into) {
    Array array = take(into, tensor, Array::Write);
    host->run([&] { session.readLocal(tensor, array.buffer()); });
  }

  void gather(uint32_t index, const nb::object &into) {
    Array array = take(into, index, Array::Write);
    const fp8rt_buffer &buffer = array.buffer();
    fp8rt::Program::Tensor tensor = program.tensor(index);
    if (buffer.memory != FP8RT_HOST || buffer.dtype != tensor.dtype ||
        !std::ranges::equal(std::span(buffer.shape, buffer.dims),
                            std::span(tensor.shape, tensor.dims)))
      throw fp8rt::Error(std::string("the tensor for '") + tensor.name +
                         "' must be on the host, with its type and shape");
    host->run([&] {
      session.gather(index,
                     {static_cast<std::byte *>(buffer.data), tensor.bytes});
    });
  }

  Saved save(const Save &request) {
    return host->run(
        [&] { return request.run(session, program.describe().ranks); });
  }

  void restore(const fp8rt::Checkpoint &checkpoint,
               const std::vector<std::string> &names, fp8rt_exchange exchange) {
    host->run([&] { python::restore(session, checkpoint, names, exchange); });
  }

  std::vector<int64_t> localShape(uint32_t tensor) const {
    std::span shape = session.localShape(tensor);
    return {shape.begin(), shape.end()};
  }

  nb::dict memory() {
    fp8rt_memory_use use = host->run([&] { return session.memory(); });
    nb::dict bytes;
    bytes["weights"] = use.weights;
    bytes["borrowed"] = use.borrowed;
    bytes["prepared"] = use.prepared;
    bytes["state"] = use.state;
    bytes["scratch"] = use.scratch;
    bytes["loaded"] = use.loaded;
    return bytes;
  }

  nb::dict traffic(std::optional<uint32_t> entry, uint32_t rank) {
    return describeTraffic([&](fp8rt_collective collective) {
      return host->run([&] {
        return session.traffic(rank, entry.value_or(FP8RT_LOAD), collective);
      });
    });
  }

  bool hasEnded() const { return session.hasEnded(); }

private:
  Array take(const nb::object &object, uint32_t index,
             Array::Access access) const {
    fp8rt::Program::Tensor tensor = program.tensor(index);
    return {object, access, fp8rt_role_name(tensor.role), tensor.name};
  }

  std::shared_ptr<Host> host;
  /// Keeps `program` alive.
  nb::object owner;
  const fp8rt::Program &program;
  fp8rt::Session session;
};

void create(Session *self, const fp8rt::Program &program, uint32_t threads,
            double timeout, uint32_t gpu, bool checkFinite, nb::object store,
            uint32_t rank, uint32_t worldSize) {
  auto host = std::make_shared<Host>(std::move(store));
  fp8rt::SessionOptions options = host->options();
  options.threads = threads;
  options.timeout_seconds = timeout;
  options.check_finite = checkFinite;
  options.first_gpu = options.local_rank = gpu;
  options.rank = rank;
  options.world_size = worldSize;
  new (self)
      Session(host, program,
              host->run([&] { return fp8rt::Session(program, options); }));
}

} // namespace

void bindSession(nb::module_ &module) {
  using namespace nb::literals;
  nb::class_<Session>(module, "Session")
      .def("__init__", create, "program"_a, nb::kw_only(), "threads"_a = 0,
           "timeout"_a = 300.0, "gpu"_a = 0, "check_finite"_a = false,
           "store"_a = nb::none(), "rank"_a = 0, "world_size"_a = 1)
      .def("sibling", &Session::sibling, "program"_a, nb::kw_only(),
           "share_state"_a = false)
      .def(
          "load",
          [](Session &self, const Weights &weights) {
            self.run([&](fp8rt::Session &session) { session.load(weights); });
          },
          "weights"_a)
      .def(
          "reload",
          [](Session &self, const Weights &weights) {
            self.run([&](fp8rt::Session &session) { session.reload(weights); });
          },
          "weights"_a)
      .def(
          "reset_state",
          [](Session &self, const Weights *values) {
            self.run([&](fp8rt::Session &session) {
              values ? session.resetState(*values) : session.resetState();
            });
          },
          "values"_a = nb::none())
      .def(
          "write_state",
          [](Session &self, const Weights &values) {
            self.run(
                [&](fp8rt::Session &session) { session.writeState(values); });
          },
          "values"_a)
      .def("save", &Session::save)
      .def("restore", &Session::restore)
      .def("gather", &Session::gather, "tensor"_a, "into"_a)
      .def("call", &Session::call, "entry"_a, "inputs"_a, "outputs"_a,
           "stream"_a = nb::none())
      .def("local_shape", &Session::localShape, "tensor"_a)
      .def("read", &Session::read, "tensor"_a, "into"_a)
      .def("memory", &Session::memory)
      .def("traffic", &Session::traffic, "entry"_a.none(), "rank"_a)
      .def(
          "maximum",
          [](Session &self, int64_t value) {
            return self.run([&](fp8rt::Session &session) {
              return session.maximum(value);
            });
          },
          "value"_a)
      .def(
          "abort",
          [](Session &self, const char *reason) {
            self.run([&](fp8rt::Session &session) { session.abort(reason); });
          },
          "reason"_a)
      .def_prop_ro("ended", &Session::hasEnded);
}

} // namespace fp8::python
