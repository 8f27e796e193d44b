//===- Reduce.cpp - Combines the members' buffers -------------------------===//

#include "comm/Reduce.h"

#include "support/DType.h"
#include "support/Error.h"
#include "support/Float16.h"

#include <algorithm>
#include <array>
#include <functional>

namespace fp8::rt {
namespace {

using Terms = std::span<const std::byte *const>;

template <typename Stored, typename Wide = Stored,
          typename Combine = std::plus<Wide>>
void fold(std::byte *result, Terms terms, size_t bytes) {
  std::array<Wide, 1024> block;
  size_t count = bytes / sizeof(Stored);
  for (size_t begin = 0; begin < count; begin += block.size()) {
    size_t size = std::min(block.size(), count - begin);
    const auto *first = reinterpret_cast<const Stored *>(terms[0]) + begin;
    for (size_t i = 0; i < size; ++i)
      block[i] = Wide(first[i]);
    for (const std::byte *term : terms.subspan(1)) {
      const auto *next = reinterpret_cast<const Stored *>(term) + begin;
      for (size_t i = 0; i < size; ++i)
        block[i] = Combine()(block[i], Wide(next[i]));
    }
    auto *out = reinterpret_cast<Stored *>(result) + begin;
    for (size_t i = 0; i < size; ++i)
      out[i] = Stored(block[i]);
  }
}

template <typename T>
constexpr auto foldMax =
    fold<T, T, decltype([](T a, T b) { return std::max(a, b); })>;

using Fold = void (*)(std::byte *, Terms, size_t);

Fold foldOf(Reduction reduction) {
  bool sum = reduction.combiner == fb::Combiner::Sum;
  switch (reduction.dtype) {
  case fb::DType::F16:
    return sum ? fold<Float16, float> : nullptr;
  case fb::DType::BF16:
    return sum ? fold<BFloat16, float> : nullptr;
  case fb::DType::F32:
    return sum ? fold<float> : nullptr;
  case fb::DType::F64:
    return sum ? fold<double> : nullptr;
  case fb::DType::U8:
    return sum ? fold<uint8_t> : nullptr;
  case fb::DType::I8:
    return sum ? fold<uint8_t> : foldMax<int8_t>;
  case fb::DType::I16:
    return sum ? fold<uint16_t> : foldMax<int16_t>;
  case fb::DType::I32:
    return sum ? fold<uint32_t> : foldMax<int32_t>;
  case fb::DType::I64:
    return sum ? fold<uint64_t> : foldMax<int64_t>;
  default:
    return nullptr;
  }
}

} // namespace

void reduce(std::byte *result, Terms terms, size_t bytes, Reduction reduction) {
  Fold fold = foldOf(reduction);
  if (!fold)
    throw Error("{} does not apply to {}",
                fb::EnumNameCombiner(reduction.combiner),
                nameOf(reduction.dtype));
  fold(result, terms, bytes);
}

} // namespace fp8::rt
