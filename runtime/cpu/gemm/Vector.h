//===- Vector.h - Vectors as wide as a panel --------------------*- C++ -*-===//
//
// The build defines, for each copy of the kernels:
//   FP8_GEMM_VARIANT         its namespace
//   FP8_GEMM_REGISTER_BYTES  32 for AVX2, 64 for AVX-512
//   FP8_GEMM_BF16_DOT        whether it has the bf16 dot product, and VBMI
//
// The kernels call no inline function from outside their namespace, not even
// std::min, since the linker keeps one copy of such a function for all callers.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_CPU_GEMM_VECTOR_H
#define FP8RT_CPU_GEMM_VECTOR_H

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace fp8::rt::gemm::FP8_GEMM_VARIANT {

constexpr size_t cacheLine = 64;

/// A register's real size. A test may build wide kernels from narrow registers.
#ifdef __AVX512F__
constexpr size_t nativeBytes = 64;
#else
constexpr size_t nativeBytes = 32;
#endif

/// The rows in a panel, and so the result's columns in a tile: two registers of
/// floats.
constexpr size_t width = 2 * FP8_GEMM_REGISTER_BYTES / sizeof(float);

template <typename T, size_t Lanes = width>
using Vector [[clang::ext_vector_type(Lanes)]] = T;

using Bytes = Vector<uint8_t>;
using Words = Vector<uint16_t>;
using SignedWords = Vector<int16_t>;
using Dwords = Vector<uint32_t>;
using Halves = Vector<_Float16>;
using Floats = Vector<float>;

constexpr size_t min(size_t a, size_t b) { return a < b ? a : b; }
constexpr size_t divideUp(size_t a, size_t b) { return (a + b - 1) / b; }

template <typename To, typename From>
[[gnu::always_inline]] inline To bitCast(From from) {
  return __builtin_bit_cast(To, from);
}

template <typename To, typename From>
[[gnu::always_inline]] inline To convert(From from) {
  return __builtin_convertvector(from, To);
}

template <typename T>
[[gnu::always_inline]] inline T load(const void *from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
[[gnu::always_inline]] inline void store(void *to, T value) {
  std::memcpy(to, &value, sizeof value);
}

/// Reads at most `bytes`, and makes the rest zero.
template <typename T>
[[gnu::always_inline]] inline T loadUpTo(const void *from, size_t bytes) {
  if (bytes >= sizeof(T)) [[likely]]
    return load<T>(from);
  T value{};
  std::memcpy(&value, from, bytes);
  return value;
}

template <typename T>
[[gnu::always_inline]] inline void storeUpTo(void *to, T value, size_t bytes) {
  if (bytes >= sizeof(T)) [[likely]]
    return store(to, value);
  T copy = value;
  std::memcpy(to, &copy, bytes);
}

/// Prefetches may point past the end of a buffer, which pointers may not.
[[gnu::always_inline]] inline void prefetch(const void *base, size_t offset) {
  __builtin_prefetch(reinterpret_cast<const void *>(
      reinterpret_cast<uintptr_t>(base) + offset));
}

/// Calls `body.operator()<count>()`, for a count from 1 to `Max`.
template <size_t Max, typename Body>
[[gnu::always_inline]] inline void withConstant(size_t count, Body body) {
  if (count == Max)
    body.template operator()<Max>();
  else if constexpr (Max > 1)
    withConstant<Max - 1>(count, body);
}

} // namespace fp8::rt::gemm::FP8_GEMM_VARIANT

#endif // FP8RT_CPU_GEMM_VECTOR_H
