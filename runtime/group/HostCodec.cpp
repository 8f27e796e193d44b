//===- HostCodec.cpp - Makes and reads messages on the CPU ----------------===//
//
// Values pass through a block of f32 that stays in the cache, so that each loop
// knows one type, and vectorizes.
//
//===----------------------------------------------------------------------===//

#include "group/Codec.h"

#include "support/DType.h"
#include "support/Error.h"
#include "support/Float8.h"

#include <array>
#include <cstring>

namespace fp8::rt {
namespace {

constexpr size_t blockSize = 1024;

/// Calls `visit(first, block)` for the values in turn, as f32.
template <typename Visit>
void forEachBlock(Values values, Visit visit) {
  std::array<float, blockSize> block;
  auto dtype = fb::DType(values.dtype);
  for (size_t first = 0; first < values.count; first += blockSize) {
    size_t size = std::min(blockSize, values.count - first);
    convert(reinterpret_cast<std::byte *>(block.data()), fb::DType::F32,
            values.data + first * sizeOf(dtype), dtype, size);
    visit(first, std::span<const float>(block.data(), size));
  }
}

/// Compares magnitudes as integers, among which NaN is the largest.
float findAmax(Values values) {
  int32_t largest = 0;
  forEachBlock(values, [&](size_t, std::span<const float> block) {
    for (float value : block)
      largest = std::max(largest, std::bit_cast<int32_t>(value) & 0x7FFFFFFF);
  });
  return std::bit_cast<float>(largest);
}

/// Rounds what `prepare` makes of each value to `Code`.
template <typename Code, typename Prepare>
void encode(std::byte *codes, Values values, Prepare prepare) {
  forEachBlock(values, [=](size_t first, std::span<const float> block) {
    std::ranges::transform(block, reinterpret_cast<Code *>(codes) + first,
                           [=](float value) { return Code(prepare(value)); });
  });
}

/// Gives `into` the elements of a message from `first` on.
template <typename Code, typename Wide>
void decode(std::span<Wide> into, const std::byte *message, fp8rt_dtype wire,
            size_t first) {
  const auto *codes =
      reinterpret_cast<const Code *>(message + headerBytes(wire)) + first;
  std::transform(codes, codes + into.size(), into.begin(),
                 [](Code code) { return Wide(code); });
  if (!isScaled(wire))
    return;
  float scale = 0;
  std::memcpy(&scale, message, sizeof scale);
  for (Wide &value : into)
    value *= scale;
}

template <fp8rt_reduction Reduction, typename Wide>
void combineAll(std::span<Wide> totals, const Wide *terms) {
  for (Wide &total : totals)
    total = combine(Reduction, total, *terms++);
}

/// `wideType` is that of `Wide`.
template <typename Code, typename Wide = Code>
void fold(Values result, Terms terms, fp8rt_dtype wideType) {
  constexpr std::array combiners{
      combineAll<FP8RT_SUM, Wide>, combineAll<FP8RT_MEAN, Wide>,
      combineAll<FP8RT_PRODUCT, Wide>, combineAll<FP8RT_MIN, Wide>,
      combineAll<FP8RT_MAX, Wide>};
  std::array<Wide, blockSize> block, term;
  auto dtype = fb::DType(result.dtype);
  for (size_t first = 0; first < result.count; first += blockSize) {
    std::span totals(block.data(), std::min(blockSize, result.count - first));
    decode<Code>(totals, terms.first, terms.wire, first);
    for (unsigned index = 1; index < terms.count; ++index) {
      decode<Code>(std::span(term.data(), totals.size()),
                   terms.first + index * terms.stride, terms.wire, first);
      combiners[terms.reduction](totals, term.data());
    }
    if (terms.reduction == FP8RT_MEAN)
      for (Wide &total : totals)
        total /= terms.count;
    convert(result.data + first * sizeOf(dtype), dtype,
            std::as_bytes(totals).data(), fb::DType(wideType), totals.size());
  }
}

class HostCodec final : public Codec {
  Buffer allocate(size_t bytes) override {
    return {new std::byte[bytes], std::default_delete<std::byte[]>()};
  }

  void copy(void *to, const void *from, size_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  void narrow(std::byte *message, fp8rt_dtype wire, Values values) override {
    if (wire == FP8RT_F16)
      return encode<Float16>(message, values,
                             [](float value) { return saturateF16(value); });
    if (wire == FP8RT_BF16)
      return encode<BFloat16>(message, values, std::identity());
    float scale = scaleFor(findAmax(values), wire), inverse = 1 / scale;
    std::memcpy(message, &inverse, sizeof inverse);
    auto fit = [scale](float value) { return value * scale; };
    if (wire == FP8RT_E4M3)
      return encode<E4M3>(message + sizeof inverse, values, fit);
    encode<E5M2>(message + sizeof inverse, values, fit);
  }

  void widen(Values result, Terms terms) override {
    switch (terms.wire) {
    case FP8RT_F16:
      return fold<Float16, float>(result, terms, FP8RT_F32);
    case FP8RT_BF16:
      return fold<BFloat16, float>(result, terms, FP8RT_F32);
    case FP8RT_E4M3:
      return fold<E4M3, float>(result, terms, FP8RT_F32);
    case FP8RT_E5M2:
      return fold<E5M2, float>(result, terms, FP8RT_F32);
    case FP8RT_F32:
      return fold<float>(result, terms, terms.wire);
    case FP8RT_F64:
      return fold<double>(result, terms, terms.wire);
    case FP8RT_I8:
      return fold<int8_t>(result, terms, terms.wire);
    case FP8RT_U8:
      return fold<uint8_t>(result, terms, terms.wire);
    case FP8RT_I16:
      return fold<int16_t>(result, terms, terms.wire);
    case FP8RT_I32:
      return fold<int32_t>(result, terms, terms.wire);
    case FP8RT_I64:
      return fold<int64_t>(result, terms, terms.wire);
    default:
      throw Error("{} cannot be combined", nameOf(fb::DType(terms.wire)));
    }
  }

  void synchronize(const std::function<void()> &) override {}
};

} // namespace

std::unique_ptr<Codec> createHostCodec() {
  return std::make_unique<HostCodec>();
}

} // namespace fp8::rt
