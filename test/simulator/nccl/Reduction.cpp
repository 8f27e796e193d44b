//===- Reduction.cpp - NCCL's types and arithmetic ------------------------===//

#include "nccl/Reduction.h"

#include "support/Formats.h"
#include "support/Refusal.h"

#include <cstring>

namespace fp8::sim {

template <typename T>
static T apply(ncclRedOp_t op, T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    uint64_t x = +a, y = +b;
    return op == ncclSum    ? x + y
           : op == ncclProd ? x * y
           : op == ncclMax  ? std::max(a, b)
                            : std::min(a, b);
  } else {
    // Like NCCL's, this maximum and minimum drop a NaN.
    if (op == ncclMax || op == ncclMin)
      return std::isnan(b) || (op == ncclMax ? a > b : a < b) ? a : b;
    return op == ncclSum ? a + b : a * b;
  }
}

template <typename T, const Format *Narrow = nullptr>
static void combine(ncclRedOp_t op, uint8_t *total, const uint8_t *next,
                    size_t count) {
  for (size_t i = 0; i < count * sizeof(T); i += sizeof(T)) {
    T a, b;
    std::memcpy(&a, total + i, sizeof(T));
    std::memcpy(&b, next + i, sizeof(T));
    if constexpr (Narrow != nullptr)
      a = encode(*Narrow, apply(op, decode(*Narrow, a), decode(*Narrow, b)),
                 sizeof(T) == 1 ? Overflow::Saturate : Overflow::ToInfinity);
    else
      a = apply(op, a, b);
    std::memcpy(total + i, &a, sizeof(T));
  }
}

const ElementType &elementType(ncclDataType_t type) {
  static constexpr ElementType types[ncclNumTypes] = {
      {"int8", 1, combine<int8_t>},
      {"uint8", 1, combine<uint8_t>},
      {"int32", 4, combine<int32_t>},
      {"uint32", 4, combine<uint32_t>},
      {"int64", 8, combine<int64_t>},
      {"uint64", 8, combine<uint64_t>},
      {"float16", 2, combine<uint16_t, &f16>},
      {"float32", 4, combine<float>},
      {"float64", 8, combine<double>},
      {"bfloat16", 2, combine<uint16_t, &bf16>},
      {"float8e4m3", 1, combine<uint8_t, &e4m3>},
      {"float8e5m2", 1, combine<uint8_t, &e5m2>}};
  unsigned index = type;
  require(index < ncclNumTypes, ncclInvalidArgument, "{} is not a type", index);
  return types[index];
}

const char *operatorName(ncclRedOp_t op) {
  static constexpr const char *names[] = {"sum", "prod", "max", "min"};
  unsigned index = op;
  require(index < std::size(names), ncclInvalidArgument,
          "operator {} is not simulated", index);
  return names[index];
}

} // namespace fp8::sim
