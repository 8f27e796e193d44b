//===- Shard.cpp - What a rank saves or loads -----------------------------===//

#include "checkpoint/Shard.h"

#include "checkpoint/Manifest.h"
#include "cuda/Cuda.h"
#include "support/Checked.h"
#include "support/Context.h"
#include "support/Limits.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace fp8::rt::checkpoint {

Array Array::allocate(fb::DType dtype, const Box &frame) {
  Array array{dtype, frame};
  array.storage.reset(new std::byte[array.bytesOf(frame)]);
  array.data = array.storage.get();
  return array;
}

std::byte *Array::find(const Box &box) const {
  std::optional<size_t> start = box.startIn(frame);
  return start && data && !gpu ? data + *start * sizeOf(dtype) : nullptr;
}

Array Array::extract(const Box &box) const {
  std::byte *found = find(box);
  return found ? Array{.dtype = dtype,
                       .frame = box,
                       .data = found,
                       .storage = storage}
               : copy(box);
}

/// The smallest box around `box` that is one run of `frame`. One copy of that
/// to or from a GPU is far quicker than one for each row.
static Box widen(Box box, const Box &frame) {
  bool repeats = false;
  for (size_t dim = 0; dim < box.dims(); ++dim) {
    if (repeats) {
      box.offsets[dim] = frame.offsets[dim];
      box.shape[dim] = frame.shape[dim];
    }
    repeats |= box.shape[dim] > 1;
  }
  return box;
}

Array Array::copy(const Box &box) const {
  Array result = allocate(dtype, box);
  if (box.size() == 0)
    return result;
  size_t size = sizeOf(dtype);
  if (reader) {
    reader(box, result.data, box);
  } else if (!gpu) {
    copyBox(box, size, result.data, box, data, frame);
  } else if (std::optional<size_t> start = box.startIn(frame)) {
    gpu->download(result.data, data + *start * size, bytesOf(box));
  } else {
    Array around = copy(widen(box, frame));
    copyBox(box, size, result.data, box, around.data, around.frame);
  }
  return result;
}

void Array::write(const Array &from) const {
  const Box &box = from.frame;
  if (box.size() == 0)
    return;
  size_t size = sizeOf(dtype);
  if (!gpu)
    return copyBox(box, size, data, frame, from.data, box);
  if (std::optional<size_t> start = box.startIn(frame))
    return gpu->upload(data + *start * size, from.data, bytesOf(box));
  Array around = copy(widen(box, frame));
  around.write(from);
  write(around);
}

Array Array::as(fb::DType other) const {
  if (other == dtype)
    return *this;
  Array result = allocate(other, frame);
  convert(result.data, other, data, dtype, frame.size());
  return result;
}

std::shared_ptr<Accelerator> Gpus::open(Location location) {
  if (!location)
    return nullptr;
  std::shared_ptr<Accelerator> &gpu = opened[*location];
  if (!gpu)
    gpu = openGpu({.ordinal = *location, .graphs = false});
  return gpu;
}

static Array arrayOf(const fp8rt_buffer &buffer, Gpus &gpus) {
  checkDims(buffer.dims);
  if (buffer.dims > 0 && !buffer.shape)
    throw Error("a buffer's shape is null");
  if (unsigned(buffer.dtype) > FP8RT_I64)
    throw Error("there is no element type {}", int(buffer.dtype));
  Array array{fb::DType(buffer.dtype),
              Box::whole({buffer.shape, buffer.shape + buffer.dims}),
              static_cast<std::byte *>(buffer.data)};
  if (rt::bytesOf(array.dtype, array.frame.shape) == 0)
    return array;
  if (!buffer.data)
    throw Error("a buffer's data is null");
  array.gpu = gpus.open(buffer.memory == FP8RT_CUDA ? buffer.gpu : Location());
  return array;
}

static Scaling scalingOf(const fp8rt_quantization &given, const Box &box,
                         Gpus &gpus) {
  if (box.dims() > 0 && !given.block)
    throw Error("its block is null");
  Scaling scaling{{given.block, given.block + box.dims()}};
  size_t count = 1;
  for (size_t dim = 0; dim < box.dims(); ++dim) {
    int64_t &block = scaling.block[dim];
    if (block < 1 && block != -1)
      throw Error("a block's extent is {}, and must be positive or -1", block);
    if (block == -1 || block > box.shape[dim])
      block = std::max<int64_t>(box.shape[dim], 1);
    count *= divideUp(box.shape[dim], block);
  }
  for (const fp8rt_buffer *buffer : {&given.scales, given.zero_points}) {
    if (!buffer)
      continue;
    Array &factor = scaling.factors.emplace_back(arrayOf(*buffer, gpus));
    if (count > 0 && factor.frame.size() != count)
      throw Error("it has {} {}, and blocks of [{}] need {}",
                  factor.frame.size(),
                  buffer == &given.scales ? "scales" : "zero points",
                  fmt::join(scaling.block, ", "), count);
    factor.frame = Box::whole({int64_t(count)});
  }
  return scaling;
}

static void place(Shard &shard, const fp8rt_shard &given, Packing packing) {
  Box &box = shard.box = shard.array.frame;
  if (given.offsets)
    std::copy_n(given.offsets, box.dims(), box.offsets.begin());
  if (packing)
    box.shape[packing.dim] *= 2;
  shard.whole = box.shape;
  if (given.whole_shape)
    std::copy_n(given.whole_shape, box.dims(), shard.whole.begin());
  rt::bytesOf(shard.array.dtype, shard.whole);

  if (size_t dim = packing.dim; packing && box.shape[dim] > 0) {
    if (box.offsets[dim] % 2 != 0)
      throw Error("its shard starts within a byte, at {}", box.offsets[dim]);
    // An odd last value has a byte of its own.
    if (box.offsets[dim] == shard.whole[dim] + 1 - box.shape[dim])
      --box.shape[dim];
  }
  if (!box.fits(shard.whole))
    throw Error("the shard {} does not lie within its shape [{}]",
                box.describe(), fmt::join(shard.whole, ", "));
  shard.array.frame = packing.pack(box);
}

Shard shardOf(const fp8rt_shard &given, Gpus &gpus) {
  if (!given.name)
    throw Error("a shard's name is null");
  checkText(given.name, "a shard's name");
  return within(fmt::format("tensor '{}'", given.name), [&] {
    Shard shard{.name = given.name,
                .array = arrayOf(given.buffer, gpus),
                .replica = given.replica,
                .attributes = given.attributes ? given.attributes : ""};
    checkText(shard.attributes, "its attributes");
    const fp8rt_quantization *quantization = given.quantization;
    Packing packing;
    if (quantization && quantization->packing)
      packing = {quantization->packing, quantization->packed_dim};
    packing.check(shard.array.dtype, shard.array.frame.dims());
    place(shard, given, packing);
    if (!quantization)
      return shard;

    shard.scaling = scalingOf(*quantization, shard.box, gpus);
    shard.scaling->packing = packing;
    std::vector<fb::DType> types;
    for (const Array &factor : shard.scaling->factors)
      types.push_back(factor.dtype);
    checkQuantizedTypes(shard.array.dtype, types);
    return shard;
  });
}

} // namespace fp8::rt::checkpoint
