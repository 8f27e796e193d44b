//===- Request.cpp - One rank's part in a collective ----------------------===//

#include "group/Request.h"

#include "program/Access.h"
#include "support/Context.h"
#include "support/DType.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace fp8::rt {

/// From FP8RT_WIRE_F16 on.
static constexpr std::array wireTypes{FP8RT_F16, FP8RT_BF16, FP8RT_E4M3,
                                      FP8RT_E5M2};
static constexpr std::array reductionNames{"sum", "mean", "product", "minimum",
                                           "maximum"};

static const char *nameOf(fp8rt_dtype dtype) {
  return nameOf(fb::DType(dtype));
}

static std::string describeMemory(std::optional<unsigned> gpu) {
  return gpu ? fmt::format("on GPU {}", *gpu) : "on the host";
}

Values clip(Values values, size_t first, size_t count) {
  first = std::min(first, values.count);
  return {values.data + first * sizeOf(fb::DType(values.dtype)), values.dtype,
          std::min(count, values.count - first)};
}

Request::Request(fp8rt_collective kind, unsigned ranks,
                 const fp8rt_collective_options &options)
    : kind(kind), ranks(ranks), options(options) {
  if (size_t(options.wire) > wireTypes.size())
    throw Error("there is no wire {}", int(options.wire));
}

Values Request::take(const fp8rt_buffer &buffer, std::string_view role) {
  if (unsigned(buffer.dtype) > FP8RT_I64)
    throw Error("the {} has the unknown type {}", role, int(buffer.dtype));
  if (unsigned(buffer.memory) > FP8RT_CUDA)
    throw Error("the {} is in the unknown memory {}", role, int(buffer.memory));
  if (buffer.dims > 0 && !buffer.shape)
    throw Error("the {}'s shape is null", role);
  auto type = fb::DType(buffer.dtype);
  size_t bytes = within(fmt::format("the {}", role), [&] {
    return bytesOf(type, {buffer.shape, buffer.dims});
  });
  if (bytes > 0 && !buffer.data)
    throw Error("the {}'s data is null", role);
  if (bytes > 0 && reinterpret_cast<uintptr_t>(buffer.data) % sizeOf(type) != 0)
    throw Error("the {} is not aligned to its elements", role);

  std::optional<unsigned> place;
  if (buffer.memory == FP8RT_CUDA)
    place = buffer.gpu;
  if (!std::exchange(hasBuffer, true)) {
    dtype = buffer.dtype;
    gpu = place;
  }
  if (buffer.dtype != dtype)
    throw Error("the {} is {}, but another tensor is {}", role,
                nameOf(buffer.dtype), nameOf(dtype));
  if (place != gpu)
    throw Error("the {} is {}, but another tensor is {}", role,
                describeMemory(place), describeMemory(gpu));
  return {static_cast<std::byte *>(buffer.data), dtype, bytes / sizeOf(type)};
}

Request::Pieces Request::repeat(const fp8rt_buffer &buffer,
                                std::string_view role) {
  return Pieces(ranks, take(buffer, role));
}

Request::Pieces Request::list(Buffers buffers, std::string_view role) {
  if (buffers.size() != ranks)
    throw Error("there are {} {}s for {} ranks", buffers.size(), role, ranks);
  Pieces pieces;
  for (const fp8rt_buffer &buffer : buffers)
    pieces.push_back(
        take(buffer, fmt::format("{} for rank {}", role, pieces.size())));
  return pieces;
}

Request::Pieces Request::listOrCut(Buffers buffers, std::string_view role) {
  if (buffers.size() != 1)
    return list(buffers, role);
  Values whole = take(buffers.front(), role);
  if (whole.count % ranks != 0)
    throw Error("the {}'s {} elements do not divide among {} ranks", role,
                whole.count, ranks);
  Pieces pieces;
  for (size_t rank = 0, count = whole.count / ranks; rank < ranks; ++rank)
    pieces.push_back(clip(whole, rank * count, count));
  return pieces;
}

Request::Pieces Request::split(const fp8rt_buffer &buffer,
                               std::span<const int64_t> splits,
                               std::string_view role) {
  Values whole = take(buffer, role);
  if (buffer.dims == 0)
    throw Error("the {} is a scalar, and has no rows to split", role);
  int64_t rows = buffer.shape[0];
  if (splits.empty() && rows % ranks != 0)
    throw Error("the {}'s {} rows do not divide among {} ranks", role, rows,
                ranks);
  if (!splits.empty() && splits.size() != ranks)
    throw Error("there are {} {} splits for {} ranks", splits.size(), role,
                ranks);

  size_t width = rows > 0 ? whole.count / rows : 0;
  Pieces pieces;
  int64_t first = 0;
  for (unsigned rank = 0; rank < ranks; ++rank) {
    int64_t run = splits.empty() ? rows / ranks : splits[rank];
    if (run < 0 || run > rows - first)
      break;
    pieces.push_back(clip(whole, first * width, run * width));
    first += run;
  }
  if (pieces.size() != ranks || first != rows)
    throw Error("the splits [{}] do not cut up the {}'s {} rows",
                fmt::join(splits, ", "), role, rows);
  return pieces;
}

void Request::setRoot(unsigned rank) {
  if (rank >= ranks)
    throw Error("there is no rank {} in a group of {}", rank, ranks);
  root = rank;
}

void Request::setReduction(fp8rt_reduction how) {
  if (size_t(how) >= reductionNames.size())
    throw Error("there is no reduction {}", int(how));
  bool isInteger = dtype >= FP8RT_I8 && dtype <= FP8RT_I64;
  if (!isWideFloat(fb::DType(dtype)) && (!isInteger || how == FP8RT_MEAN))
    throw Error("cannot take the {} of {}", reductionNames[how], nameOf(dtype));
  reduction = how;
}

fp8rt_dtype Request::wireType() const {
  if (options.wire == FP8RT_WIRE_NONE || !isWideFloat(fb::DType(dtype)) ||
      (reduction && reduction != FP8RT_SUM && reduction != FP8RT_MEAN))
    return dtype;
  fp8rt_dtype wire = wireTypes[options.wire - 1];
  return bitsOf(fb::DType(wire)) < bitsOf(fb::DType(dtype)) ? wire : dtype;
}

std::string Request::signature() const {
  std::string text =
      fmt::format("{} of {} on {}", nameOf(fb::CollectiveKind(kind)),
                  nameOf(dtype), gpu ? "a GPU" : "the host");
  if (options.wire != FP8RT_WIRE_NONE)
    text += fmt::format(" over {}", nameOf(wireTypes[options.wire - 1]));
  if (root)
    text += fmt::format(" from rank {}", *root);
  if (reduction)
    text += fmt::format(" by {}", reductionNames[*reduction]);
  if (options.tag && *options.tag)
    text += fmt::format(" ({})", options.tag);
  return text;
}

} // namespace fp8::rt
