//===- Checked.h - Arithmetic on sizes from files ---------------*- C++ -*-===//

#ifndef FP8RT_SUPPORT_CHECKED_H
#define FP8RT_SUPPORT_CHECKED_H

#include "support/Error.h"

#include <cstdint>
#include <initializer_list>

namespace fp8::rt {

/// Far above any real size, yet small enough that sums of sizes cannot wrap.
constexpr uint64_t maxSize = uint64_t(1) << 56;

inline uint64_t checkedProduct(std::initializer_list<uint64_t> factors) {
  uint64_t product = 1;
  for (uint64_t factor : factors)
    if (factor > maxSize || __builtin_mul_overflow(product, factor, &product) ||
        product > maxSize)
      throw Error("a size is too large");
  return product;
}

constexpr uint64_t divideUp(uint64_t value, uint64_t unit) {
  return value / unit + (value % unit != 0);
}

constexpr uint64_t roundUp(uint64_t value, uint64_t unit) {
  return divideUp(value, unit) * unit;
}

} // namespace fp8::rt

#endif // FP8RT_SUPPORT_CHECKED_H
