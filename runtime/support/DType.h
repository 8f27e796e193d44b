//===- DType.h - Element types ----------------------------------*- C++ -*-===//

#ifndef FP8RT_SUPPORT_DTYPE_H
#define FP8RT_SUPPORT_DTYPE_H

#include "program_generated.h"

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace fp8::rt {

bool isKnown(fb::DType dtype);

/// The name that users see, such as "bf16".
const char *nameOf(fb::DType dtype);

unsigned bitsOf(fb::DType dtype);

/// The size of one element of a type that fills whole bytes.
inline size_t sizeOf(fb::DType dtype) { return bitsOf(dtype) / 8; }

/// The size of a dense tensor. Throws Error if an extent is negative or the
/// size is absurd.
size_t bytesOf(fb::DType dtype, std::span<const int64_t> shape);

/// Such as "f32[2, 3]".
std::string describe(fb::DType dtype, std::span<const int64_t> shape);

/// Whether the type is f16, bf16, f32 or f64.
bool isWideFloat(fb::DType dtype);

/// Copies `count` elements, rounding once, to nearest even. The types are equal
/// or both wide floats. Neither address need be aligned.
void convert(std::byte *to, fb::DType toType, const std::byte *from,
             fb::DType fromType, size_t count);

} // namespace fp8::rt

#endif // FP8RT_SUPPORT_DTYPE_H
