//===- Checkpoint.cpp - Checkpoints, from Python --------------------------===//

#include "Checkpoint.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

namespace fp8::python {
namespace {

using Extents = std::vector<int64_t>;
using Path = std::filesystem::path;

/// Owns all that its view points to.
class Shard {
public:
  Shard(std::string name, const nb::object &data, Extents offsets,
        Extents shape, uint32_t replica, std::string attributes,
        std::optional<Extents> block, const nb::object &scale,
        const nb::object &zeroPoint, fp8rt_packing packing, uint32_t packedDim)
      : name(std::move(name)), attributes(std::move(attributes)),
        offsets(std::move(offsets)), shape(std::move(shape)),
        block(std::move(block)), data(take(data)), replica(replica) {
    size_t dims = this->data.buffer().dims;
    if (this->offsets.size() != dims || this->shape.size() != dims ||
        (this->block && this->block->size() != dims))
      throw fp8rt::Error("tensor '" + this->name +
                         "' needs an offset and extents for each dimension");
    if (size_t end = this->name.find('\0'); end != std::string::npos)
      throw fp8rt::Error("the name of tensor '" + this->name.substr(0, end) +
                         "' goes on after a zero byte");
    if (!this->block)
      return;
    quantization = {.block = this->block->data(),
                    .scales = scales.emplace(take(scale)).buffer(),
                    .zero_points =
                        zeroPoint.is_none()
                            ? nullptr
                            : &zeroPoints.emplace(take(zeroPoint)).buffer(),
                    .packing = packing,
                    .packed_dim = packedDim};
  }
  Shard(const Shard &) = delete;

  fp8rt_shard view() const {
    return {.name = name.c_str(),
            .buffer = data.buffer(),
            .offsets = offsets.data(),
            .whole_shape = shape.data(),
            .replica = replica,
            .quantization = block ? &quantization : nullptr,
            .attributes = attributes.c_str()};
  }

private:
  Array take(const nb::object &object) const {
    return {object, Array::Write, "tensor", name.c_str()};
  }

  std::string name, attributes;
  Extents offsets, shape;
  std::optional<Extents> block;
  Array data;
  std::optional<Array> scales, zeroPoints;
  uint32_t replica;
  fp8rt_quantization quantization{};
};

/// A copy, so it may outlive its checkpoint.
struct SavedTensor {
  uint32_t index;
  std::string name, dtype, attributes;
  Extents shape;
  uint64_t bytes;
  std::optional<Extents> block;
  std::optional<std::string> scaleDtype, zeroPointDtype;
  fp8rt_packing packing;
  uint32_t packedDim;
};

SavedTensor describeSaved(const fp8rt::Checkpoint &checkpoint, uint32_t index) {
  fp8rt_saved_tensor saved = checkpoint.tensor(index);
  const fp8rt_tensor_info &info = saved.info;
  SavedTensor tensor{.index = index,
                     .name = info.name,
                     .dtype = fp8rt_dtype_name(info.dtype),
                     .attributes = saved.attributes,
                     .shape = {info.shape, info.shape + info.dims},
                     .bytes = info.bytes,
                     .block = {},
                     .scaleDtype = {},
                     .zeroPointDtype = {},
                     .packing = saved.packing,
                     .packedDim = saved.packed_dim};
  if (saved.block) {
    tensor.block.emplace(saved.block, saved.block + info.dims);
    tensor.scaleDtype = fp8rt_dtype_name(saved.scale_dtype);
    if (saved.has_zero_points)
      tensor.zeroPointDtype = fp8rt_dtype_name(saved.zero_point_dtype);
  }
  return tensor;
}

std::vector<SavedTensor> listSaved(const fp8rt::Checkpoint &checkpoint) {
  std::vector<SavedTensor> tensors(checkpoint.describe().tensors);
  for (uint32_t index = 0; index < tensors.size(); ++index)
    tensors[index] = describeSaved(checkpoint, index);
  return tensors;
}

/// `start(options, rest)` makes the call. This process has at most `ranks`.
template <typename Start>
Saved runSave(const Save &save, uint32_t ranks, Start start) {
  std::vector<fp8rt_checkpoint_traffic> traffic(ranks);
  fp8rt::CheckpointOptions options;
  options.refusal = save.refusal ? save.refusal->c_str() : nullptr;
  options.traffic = traffic.data();
  options.serial = save.serial;
  Saved saved;
  start(options, saved.rest);
  for (const fp8rt_checkpoint_traffic &each : traffic)
    saved.written += each.written;
  return saved;
}

using Unlocked = nb::call_guard<nb::gil_scoped_release>;

void bindShard(nb::module_ &module) {
  using namespace nb::literals;
  nb::enum_<fp8rt_packing>(module, "Packing")
      .value("none", FP8RT_UNPACKED)
      .value("int4", FP8RT_PACKED_INT4)
      .value("uint4", FP8RT_PACKED_UINT4);
  nb::class_<Shard>(module, "Shard")
      .def(nb::init<std::string, const nb::object &, Extents, Extents, uint32_t,
                    std::string, std::optional<Extents>, const nb::object &,
                    const nb::object &, fp8rt_packing, uint32_t>(),
           "name"_a, "data"_a, "offsets"_a, "shape"_a, "replica"_a,
           nb::kw_only(), "attributes"_a = "", "block"_a = nb::none(),
           "scale"_a = nb::none(), "zero_point"_a = nb::none(),
           "packing"_a = FP8RT_UNPACKED, "packed_dim"_a = 0);
}

void bindReading(nb::module_ &module) {
  using fp8rt::Checkpoint;
  nb::class_<SavedTensor>(module, "SavedTensor")
      .def_ro("index", &SavedTensor::index)
      .def_ro("name", &SavedTensor::name)
      .def_ro("dtype", &SavedTensor::dtype)
      .def_ro("attributes", &SavedTensor::attributes)
      .def_ro("shape", &SavedTensor::shape)
      .def_ro("bytes", &SavedTensor::bytes)
      .def_ro("block", &SavedTensor::block)
      .def_ro("scale_dtype", &SavedTensor::scaleDtype)
      .def_ro("zero_point_dtype", &SavedTensor::zeroPointDtype)
      .def_ro("packing", &SavedTensor::packing)
      .def_ro("packed_dim", &SavedTensor::packedDim);
  nb::class_<Checkpoint>(module, "Checkpoint")
      .def(
          "__init__",
          [](Checkpoint *self, const Path &path) {
            new (self) Checkpoint(path.string());
          },
          Unlocked())
      .def_static(
          "exists",
          [](const Path &path) { return Checkpoint::exists(path.string()); },
          Unlocked())
      .def_prop_ro("tensors", listSaved)
      .def("verify",
           nb::overload_cast<uint32_t>(&Checkpoint::verify, nb::const_),
           Unlocked());
}

void bindSave(nb::module_ &module) {
  using namespace nb::literals;
  nb::class_<Saved>(module, "Saved")
      .def_ro("written", &Saved::written)
      .def_prop_ro(
          "done",
          [](const Saved &self) { return !self.rest || self.rest->isDone(); })
      .def(
          "wait",
          [](const Saved &self) {
            if (self.rest)
              self.rest->wait();
          },
          Unlocked());
  nb::class_<Save>(module, "Save")
      .def(
          "__init__",
          [](Save *self, const Path &path, const nb::list &shards, bool serial,
             bool background, std::optional<std::string> refusal) {
            new (self) Save{path.string(), ShardList(shards), serial,
                            background, std::move(refusal)};
          },
          "path"_a, "shards"_a, nb::kw_only(), "serial"_a = false,
          "background"_a = false, "refusal"_a = nb::none())
      .def(
          "run", [](const Save &self) { return self.run(nullptr); },
          Unlocked());
}

void bindLoad(nb::module_ &module) {
  using namespace nb::literals;
  nb::enum_<fp8rt_exchange>(module, "Exchange")
      .value("broadcast", FP8RT_EXCHANGE_BROADCAST)
      .value("gather_rounds", FP8RT_EXCHANGE_GATHER_ROUNDS)
      .value("none", FP8RT_EXCHANGE_NONE);
  nb::class_<fp8rt_checkpoint_traffic>(module, "Loaded")
      .def_ro("read", &fp8rt_checkpoint_traffic::read)
      .def_ro("received", &fp8rt_checkpoint_traffic::received);
  nb::class_<Load>(module, "Load")
      .def(
          "__init__",
          [](Load *self, const fp8rt::Checkpoint *checkpoint,
             const nb::list &shards, fp8rt_exchange exchange,
             std::optional<std::string> refusal) {
            new (self) Load{checkpoint, ShardList(shards), exchange,
                            std::move(refusal)};
          },
          "checkpoint"_a.none(), "shards"_a, nb::kw_only(),
          "exchange"_a = FP8RT_EXCHANGE_NONE, "refusal"_a = nb::none(),
          nb::keep_alive<1, 2>())
      .def(
          "run", [](const Load &self) { return self.run(nullptr); },
          Unlocked());
}

} // namespace

ShardList::ShardList(const nb::list &shards) : owners(shards) {
  for (nb::handle shard : owners)
    views.push_back(nb::cast<const Shard &>(shard).view());
}

Saved Save::run(fp8rt::Group *group) const {
  return runSave(*this, 1, [&](const auto &options, auto &rest) {
    if (background)
      rest.emplace(path, group, shards.views, options);
    else
      fp8rt::save(path, group, shards.views, options);
  });
}

Saved Save::run(fp8rt::Session &session, uint32_t ranks) const {
  return runSave(*this, ranks, [&](const auto &options, auto &rest) {
    if (background)
      rest.emplace(session, path, shards.views, options);
    else
      fp8rt::save(session, path, shards.views, options);
  });
}

fp8rt_checkpoint_traffic Load::run(fp8rt::Group *group) const {
  fp8rt_checkpoint_traffic traffic{};
  fp8rt::CheckpointOptions options;
  options.refusal = refusal ? refusal->c_str() : nullptr;
  options.traffic = &traffic;
  options.exchange = exchange;
  options.checkpoint = checkpoint ? checkpoint->get() : nullptr;
  fp8rt::load("", group, shards.views, options);
  return traffic;
}

void restore(fp8rt::Session &session, const fp8rt::Checkpoint &checkpoint,
             const std::vector<std::string> &names, fp8rt_exchange exchange) {
  std::vector<const char *> only(names.size());
  std::ranges::transform(names, only.begin(), &std::string::c_str);
  fp8rt::CheckpointOptions options;
  options.exchange = exchange;
  options.checkpoint = checkpoint.get();
  options.only = only.data();
  options.only_count = only.size();
  fp8rt::restore(session, "", {}, options);
}

void bindCheckpoint(nb::module_ &module) {
  bindShard(module);
  bindReading(module);
  bindSave(module);
  bindLoad(module);
}

} // namespace fp8::python
