//===- Group.cpp - Collectives outside programs, from Python --------------===//

#include "Checkpoint.h"
#include "Host.h"

#include "fp8rt/Group.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

namespace fp8::python {
namespace {

struct Options {
  fp8rt_wire wire;
  std::optional<uintptr_t> stream;
  std::string tag;
};

using Buffers = fp8rt::Group::Buffers;
using Splits = std::vector<int64_t>;

class Group {
public:
  Group(nb::object store, uint32_t rank, uint32_t size, double timeout)
      : host(std::move(store)), group(host.run([&] {
          fp8rt::SessionOptions options = host.options();
          options.rank = rank;
          options.world_size = size;
          options.timeout_seconds = timeout;
          return fp8rt::Group(options);
        })) {}

  /// Runs `collective(group, inputs, outputs, options)`.
  template <typename Collective>
  void call(const std::vector<nb::object> &inputs,
            const std::vector<nb::object> &outputs, const Options &options,
            Collective collective) {
    std::vector<Array> arrays;
    try {
      for (const nb::object &input : inputs)
        arrays.emplace_back(input, Array::Read, "tensor", "input");
      for (const nb::object &output : outputs)
        arrays.emplace_back(output, Array::Write, "tensor", "output");
    } catch (const fp8rt::Error &error) {
      return refuse(error.what());
    }
    std::vector<fp8rt_buffer> buffers(arrays.size());
    std::ranges::transform(arrays, buffers.begin(), &Array::buffer);
    host.run([&] {
      collective(group, Buffers(buffers).first(inputs.size()),
                 Buffers(buffers).last(outputs.size()),
                 fp8rt::Group::Options{options.wire,
                                       toCudaStream(options.stream),
                                       options.tag.c_str()});
    });
  }

  void refuse(const char *reason) {
    host.run([&] { group.refuse(reason); });
  }

  /// Of a Save or a Load.
  template <typename Request>
  auto run(const Request &request) {
    return host.run([&] { return request.run(&group); });
  }

  nb::dict traffic() {
    return describeTraffic([&](fp8rt_collective collective) {
      return host.run([&] { return group.traffic(collective); });
    });
  }

private:
  Host host;
  fp8rt::Group group;
};

using Objects = std::vector<nb::object>;

void allGather(Group &self, const nb::object &input, const Objects &outputs,
               const Options &options) {
  self.call({input}, outputs, options,
            [](fp8rt::Group &group, Buffers in, Buffers out, auto how) {
              group.allGather(in[0], out, how);
            });
}

void allToAll(Group &self, const Objects &inputs, const Objects &outputs,
              const Options &options) {
  self.call(inputs, outputs, options,
            [](fp8rt::Group &group, Buffers in, Buffers out, auto how) {
              group.allToAll(in, out, how);
            });
}

void allToAllSingle(Group &self, const nb::object &input,
                    const Splits &inputSplits, const nb::object &output,
                    const Splits &outputSplits, const Options &options) {
  self.call({input}, {output}, options,
            [&](fp8rt::Group &group, Buffers in, Buffers out, auto how) {
              group.allToAllSingle(in[0], inputSplits, out[0], outputSplits,
                                   how);
            });
}

void broadcast(Group &self, const nb::object &tensor, uint32_t root,
               const Options &options) {
  self.call({}, {tensor}, options,
            [&](fp8rt::Group &group, Buffers, Buffers out, auto how) {
              group.broadcast(out[0], root, how);
            });
}

void reduceScatter(Group &self, const Objects &inputs, const nb::object &output,
                   fp8rt_reduction reduction, const Options &options) {
  self.call(inputs, {output}, options,
            [&](fp8rt::Group &group, Buffers in, Buffers out, auto how) {
              group.reduceScatter(in, out[0], reduction, how);
            });
}

void allReduce(Group &self, const nb::object &tensor, fp8rt_reduction reduction,
               const Options &options) {
  self.call({}, {tensor}, options,
            [&](fp8rt::Group &group, Buffers, Buffers out, auto how) {
              group.allReduce(out[0], reduction, how);
            });
}

} // namespace

void bindGroup(nb::module_ &module) {
  using namespace nb::literals;
  nb::enum_<fp8rt_wire>(module, "Wire")
      .value("none", FP8RT_WIRE_NONE)
      .value("f16", FP8RT_WIRE_F16)
      .value("bf16", FP8RT_WIRE_BF16)
      .value("e4m3", FP8RT_WIRE_E4M3)
      .value("e5m2", FP8RT_WIRE_E5M2);
  nb::enum_<fp8rt_reduction>(module, "Reduction")
      .value("sum", FP8RT_SUM)
      .value("mean", FP8RT_MEAN)
      .value("product", FP8RT_PRODUCT)
      .value("min", FP8RT_MIN)
      .value("max", FP8RT_MAX);
  nb::class_<Options>(module, "CollectiveOptions")
      .def(nb::init<fp8rt_wire, std::optional<uintptr_t>, std::string>(),
           "wire"_a, "stream"_a = nb::none(), "tag"_a = "");
  nb::class_<Group>(module, "Group")
      .def(nb::init<nb::object, uint32_t, uint32_t, double>(), nb::kw_only(),
           "store"_a, "rank"_a, "world_size"_a, "timeout"_a = 300.0)
      .def("all_gather", allGather)
      .def("all_to_all", allToAll)
      .def("all_to_all_single", allToAllSingle)
      .def("broadcast", broadcast)
      .def("reduce_scatter", reduceScatter)
      .def("all_reduce", allReduce)
      .def("save", &Group::run<Save>)
      .def("load", &Group::run<Load>)
      .def("refuse", &Group::refuse)
      .def("traffic", &Group::traffic);
}

} // namespace fp8::python
