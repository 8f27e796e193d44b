//===- Inspect.cpp - Describes a checkpoint -------------------------------===//

#include "Inspect.h"

#include <fmt/ranges.h>

namespace fp8::tools {

static std::string describeCodes(const fp8rt_saved_tensor &tensor) {
  if (!tensor.block)
    return "";
  std::string text = fmt::format(
      ", {} scales for blocks of [{}]", fp8rt_dtype_name(tensor.scale_dtype),
      fmt::join(std::span(tensor.block, tensor.info.dims), ", "));
  if (tensor.has_zero_points)
    text += fmt::format(", {} zero points",
                        fp8rt_dtype_name(tensor.zero_point_dtype));
  if (tensor.packing != FP8RT_UNPACKED)
    text += fmt::format(", {} packed in dimension {}",
                        tensor.packing == FP8RT_PACKED_INT4 ? "int4" : "uint4",
                        tensor.packed_dim);
  return text;
}

void inspect(const fp8rt::Checkpoint &checkpoint) {
  fp8rt_checkpoint_info info = checkpoint.describe();
  fmt::print("version {}\nfiles {}\ntensors {}\nbytes {}\n",
             info.version ? std::to_string(info.version) : "none", info.files,
             info.tensors, info.bytes);
  if (*info.metadata)
    fmt::print("metadata {:?}\n", info.metadata);
  for (uint32_t index = 0; index < info.tensors; ++index) {
    fp8rt_saved_tensor tensor = checkpoint.tensor(index);
    fmt::print("tensor {} {}[{}]{}, {} piece{}\n", tensor.info.name,
               fp8rt_dtype_name(tensor.info.dtype),
               fmt::join(std::span(tensor.info.shape, tensor.info.dims), ", "),
               describeCodes(tensor), tensor.pieces,
               tensor.pieces == 1 ? "" : "s");
  }
}

} // namespace fp8::tools
