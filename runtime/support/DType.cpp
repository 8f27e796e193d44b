//===- DType.cpp - Element types ------------------------------------------===//

#include "support/DType.h"

#include "support/Checked.h"
#include "support/Float16.h"
#include "support/Limits.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace fp8::rt {
namespace {

struct Traits {
  const char *name;
  unsigned bits;
};

/// In the order of fb::DType.
constexpr auto traits = std::to_array<Traits>({{"f32", 32},
                                               {"f16", 16},
                                               {"bf16", 16},
                                               {"f64", 64},
                                               {"e4m3", 8},
                                               {"e5m2", 8},
                                               {"e4m3fnuz", 8},
                                               {"e5m2fnuz", 8},
                                               {"e8m0", 8},
                                               {"bool", 8},
                                               {"i8", 8},
                                               {"u8", 8},
                                               {"i16", 16},
                                               {"i32", 32},
                                               {"i64", 64},
                                               {"i4", 4},
                                               {"u4", 4}});
static_assert(traits.size() == size_t(fb::DType::MAX) + 1);

template <typename Visitor>
void visitWideFloat(fb::DType dtype, Visitor visit) {
  switch (dtype) {
  case fb::DType::F16:
    return visit(Float16{});
  case fb::DType::BF16:
    return visit(BFloat16{});
  case fb::DType::F32:
    return visit(float{});
  case fb::DType::F64:
    return visit(double{});
  default:
    throw Error("{} cannot be converted", nameOf(dtype));
  }
}

template <typename To, typename From>
void convertAll(std::byte *to, const std::byte *from, size_t count) {
  using Exact = std::conditional_t<std::is_same_v<From, double>, double, float>;
  for (size_t i = 0; i < count; ++i) {
    From source;
    std::memcpy(&source, from + i * sizeof(From), sizeof(From));
    auto result = To(Exact(source));
    std::memcpy(to + i * sizeof(To), &result, sizeof(To));
  }
}

} // namespace

bool isKnown(fb::DType dtype) { return size_t(dtype) < traits.size(); }

const char *nameOf(fb::DType dtype) {
  return isKnown(dtype) ? traits[size_t(dtype)].name : "unknown";
}

unsigned bitsOf(fb::DType dtype) {
  if (!isKnown(dtype))
    throw Error("element type {} is unknown to this runtime", int(dtype));
  return traits[size_t(dtype)].bits;
}

size_t bytesOf(fb::DType dtype, std::span<const int64_t> shape) {
  checkDims(shape.size());
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; }))
    throw Error("{} has a negative extent", describe(dtype, shape));
  uint64_t bits = bitsOf(dtype);
  for (uint64_t extent : shape)
    if (extent > maxSize || __builtin_mul_overflow(bits, extent, &bits) ||
        bits > maxSize)
      throw Error("{} is too large: the limit is {} bytes",
                  describe(dtype, shape), maxSize / 8);
  return divideUp(bits, 8);
}

std::string describe(fb::DType dtype, std::span<const int64_t> shape) {
  return fmt::format("{}[{}]", nameOf(dtype), fmt::join(shape, ", "));
}

bool isWideFloat(fb::DType dtype) {
  using enum fb::DType;
  return dtype == F16 || dtype == BF16 || dtype == F32 || dtype == F64;
}

void convert(std::byte *to, fb::DType toType, const std::byte *from,
             fb::DType fromType, size_t count) {
  if (toType == fromType) {
    std::memcpy(to, from, count * sizeOf(toType));
    return;
  }
  visitWideFloat(toType, [&]<typename To>(To) {
    visitWideFloat(fromType, [&]<typename From>(From) {
      convertAll<To, From>(to, from, count);
    });
  });
}

} // namespace fp8::rt
