//===- Exporting.cpp - The C API of exports -------------------------------===//

#include "api/Handles.h"
#include "fp8rt/Checkpoints.h"
#include "fp8rt/export.h"
#include "huggingface/Weights.h"
#include "huggingface/Writer.h"
#include "support/DType.h"

using namespace fp8;
using namespace fp8::rt;

// NOLINTNEXTLINE(readability-identifier-naming): the C API names it.
struct fp8rt_export {
  ModelWriter writer;
};

namespace {

std::string textOf(const char *text) { return text ? text : ""; }

ExportOptions optionsOf(const fp8rt_export_options *options) {
  const fp8rt_export_options &given = *notNull(options, "options");
  if (given.struct_size != sizeof given)
    throw Error("the options' struct_size is {}, and this runtime's is {}",
                given.struct_size, sizeof given);
  return {notNull(given.base, "base"), notNull(given.recipe, "recipe"),
          textOf(given.skip),          textOf(given.format),
          textOf(given.dtype),         textOf(given.drop),
          given.max_shard_bytes};
}

ModelTensor tensorOf(const fp8rt_tensor_info &info) {
  if (info.dims > 0)
    notNull(info.shape, "shape");
  ModelTensor tensor{notNull(info.name, "name"),
                     fb::DType(info.dtype),
                     {info.shape, info.shape + info.dims}};
  if (!isKnown(tensor.dtype))
    throw Error("tensor '{}' has an unknown type", tensor.name);
  return tensor;
}

} // namespace

fp8rt_status fp8rt_export_create(const char *path,
                                 const fp8rt_export_tensor *tensors,
                                 size_t count,
                                 const fp8rt_export_options *options,
                                 fp8rt_export **folder) {
  return guard([&] {
    notNull(folder, "folder");
    std::vector<ModelTensor> all;
    for (const auto &each : std::span(notNull(tensors, "tensors"), count)) {
      ModelTensor &tensor = all.emplace_back(tensorOf(each.info));
      if (each.kind > FP8RT_EXPORT_UNREPLACED)
        throw Error("tensor '{}' is of an unknown kind", tensor.name);
      tensor.kind = ModelTensor::Kind(each.kind);
      tensor.tiedTo = textOf(each.tied_to);
    }
    *folder =
        new fp8rt_export{{notNull(path, "path"), all, optionsOf(options)}};
  });
}

fp8rt_status fp8rt_export_write(fp8rt_export *folder, const char *name,
                                const fp8rt_buffer *buffer) {
  return guard([&] {
    notNull(buffer, "buffer");
    ModelTensor form =
        tensorOf({name, buffer->dtype, buffer->dims, buffer->shape});
    if (buffer->memory != FP8RT_HOST)
      throw Error("tensor '{}' is not in host memory", name);
    notNull(folder, "folder")
        ->writer.write(
            name, {form.dtype, form.shape,
                   bufferOf(buffer->data, bytesOf(form.dtype, form.shape))});
  });
}

fp8rt_status fp8rt_export_finish(fp8rt_export *folder) {
  return guard([&] { notNull(folder, "folder")->writer.finish(); });
}

void fp8rt_export_free(fp8rt_export *folder) { delete folder; }

fp8rt_status fp8rt_checkpoint_export(const fp8rt_checkpoint *checkpoint,
                                     const char *path,
                                     const fp8rt_export_options *options) {
  using fp8rt::detail::call;
  return guard([&] {
    ExportOptions chosen = optionsOf(options);
    std::vector<ModelTensor> weights;
    auto all =
        call<fp8rt_checkpoint_info>(fp8rt_checkpoint_describe, checkpoint);
    for (uint32_t index = 0; index < all.tensors; ++index) {
      auto saved =
          call<fp8rt_saved_tensor>(fp8rt_checkpoint_tensor, checkpoint, index);
      if (isLeftOut(saved.info.name, chosen))
        continue;
      if (saved.block)
        throw Error("'{}' holds codes already; an export starts from wide "
                    "weights",
                    saved.info.name);
      weights.push_back(tensorOf(saved.info));
    }
    auto read = [&](const ModelTensor &tensor, std::span<std::byte> data) {
      fp8rt_shard whole{tensor.name.c_str(),
                        {data.data(), fp8rt_dtype(tensor.dtype),
                         tensor.shape.size(), tensor.shape.data()}};
      fp8rt::check(fp8rt_checkpoint_read(checkpoint, &whole, 1));
    };
    for (const std::string &name :
         exportSaved(weights, read, notNull(path, "path"), chosen))
      if (options->on_base_tensor)
        options->on_base_tensor(options->context, name.c_str());
  });
}
