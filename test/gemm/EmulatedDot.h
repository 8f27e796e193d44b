//===- EmulatedDot.h - vdpbf16ps for CPUs without it ------------*- C++ -*-===//
//
// Included ahead of the kernels, so that their AVX-512 BF16 form runs on AVX2.
// It follows the instruction's definition: the odd product is added first, each
// addition rounds, and subnormal inputs and results count as zero.
//
//===----------------------------------------------------------------------===//

#ifndef FP8_TEST_GEMM_EMULATEDDOT_H
#define FP8_TEST_GEMM_EMULATEDDOT_H

#include <immintrin.h>

namespace fp8::rt::gemm::emulated {

inline __m512 flushSubnormals(__m512 values) {
  auto bits = __builtin_bit_cast(__v16su, values);
  return __builtin_bit_cast(__m512, (bits & 0x7F800000) == 0 ? bits & 0x80000000
                                                             : bits);
}

[[gnu::noinline]] inline __m512 dot(__m512 sums, __m512bh a, __m512bh b) {
  for (int shift = 0; shift <= 16; shift += 16) {
    auto half = [&](__m512bh pairs) {
      __v16su bits = __builtin_bit_cast(__v16su, pairs) << shift & 0xFFFF0000;
      return flushSubnormals(__builtin_bit_cast(__m512, bits));
    };
    sums = flushSubnormals(
        __builtin_elementwise_fma(half(a), half(b), flushSubnormals(sums)));
  }
  return sums;
}

/// vpermi2b, which comes with it.
[[gnu::noinline]] inline __m512i lookUp(__m512i low, __m512i indices,
                                        __m512i high) {
  auto bytes = __builtin_bit_cast(__v64qu, indices);
  for (int i = 0; i < 64; ++i)
    bytes[i] =
        __builtin_bit_cast(__v64qu, bytes[i] & 64 ? high : low)[bytes[i] & 63];
  return __builtin_bit_cast(__m512i, bytes);
}

} // namespace fp8::rt::gemm::emulated

// NOLINTNEXTLINE(bugprone-reserved-identifier)
#define _mm512_dpbf16_ps fp8::rt::gemm::emulated::dot
// NOLINTNEXTLINE(bugprone-reserved-identifier)
#define _mm512_permutex2var_epi8 fp8::rt::gemm::emulated::lookUp

#endif // FP8_TEST_GEMM_EMULATEDDOT_H
