//===- Message.h - What travels on a wire -----------------------*- C++ -*-===//
//
// A message is a run of elements in the wire's type. On a float8 wire the f32
// scale that dequantizes them comes first, and need not be aligned. A message
// of no elements has no bytes. The host and the GPU's kernels share this file.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_GROUP_MESSAGE_H
#define FP8RT_GROUP_MESSAGE_H

#include "fp8rt/collectives.h"

#include <type_traits>

namespace fp8::rt {

constexpr bool isScaled(fp8rt_dtype wire) {
  return wire == FP8RT_E4M3 || wire == FP8RT_E5M2;
}

/// What comes before the elements.
constexpr size_t headerBytes(fp8rt_dtype wire) {
  return isScaled(wire) ? sizeof(float) : 0;
}

/// The factor that fits values to a float8 wire. NaN propagates.
constexpr float scaleFor(float amax, fp8rt_dtype wire) {
  constexpr float floor = 1e-12F;
  return (wire == FP8RT_E4M3 ? 448.0F : 57344.0F) /
         (amax < floor ? floor : amax);
}

/// Clamps to f16's range, infinities included. NaN stays.
constexpr float saturateF16(float value) {
  constexpr float largest = 65504;
  return value > largest ? largest : value < -largest ? -largest : value;
}

/// One step of a reduction. Integers wrap round.
template <typename T>
constexpr T combine(fp8rt_reduction reduction, T total, T term) {
  bool isNaN = total != total;
  if (reduction == FP8RT_MIN)
    return isNaN || total < term ? total : term;
  if (reduction == FP8RT_MAX)
    return isNaN || total > term ? total : term;
  if constexpr (std::is_floating_point_v<T>)
    return reduction == FP8RT_PRODUCT ? total * term : total + term;
  else
    return T(reduction == FP8RT_PRODUCT ? uint64_t(total) * uint64_t(term)
                                        : uint64_t(total) + uint64_t(term));
}

} // namespace fp8::rt

#endif // FP8RT_GROUP_MESSAGE_H
