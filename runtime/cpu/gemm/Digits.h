//===- Digits.h - One row times 4-bit codes, in integers --------*- C++ -*-===//
//
// For one row, making a float of each 4-bit code takes longer than reading it.
// So each run of the row becomes integers of three signed bytes instead, and
// the byte dot product multiplies the codes where they lie.
//
// The integers keep 22 bits of the run's largest value. What they drop is as
// small as a rounding of an f32 sum with that value in it, and their own sums
// round nothing.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_CPU_GEMM_DIGITS_H
#define FP8RT_CPU_GEMM_DIGITS_H

#include "cpu/gemm/Integers.h"
#include "cpu/gemm/Tile.h"

namespace fp8::rt::gemm::FP8_GEMM_VARIANT {

/// The most depths whose products of a code and a digit fit 16 bits in pairs.
constexpr size_t runDepth = 32;
constexpr size_t digitCount = 3;
constexpr size_t runBytes = packedBytes<Int<4>>(runDepth) * width;
constexpr size_t runsAhead = 2048 / runBytes;

/// A run's values are `unit` times integers in base 256, lowest digit first.
struct Run {
  int8_t digits[digitCount][runDepth];
  float unit, sumOfIntegers;
};

/// Whether the product takes this route. In a shorter sum, f32 would lose less.
inline bool suitsDigits(const Operand &lhs, const Operand &rhs) {
  constexpr size_t leastDepth = 256;
  return rhs.format == Format::Int4 && lhs.rows == 1 &&
         lhs.depth >= leastDepth && segmentOf(rhs, runDepth) == runDepth;
}

/// False if a run has no unit, since it is not finite or is nearly subnormal.
[[gnu::noinline]] inline bool splitIntoRuns(const Cell *cells, size_t count,
                                            Run *runs) {
  constexpr uint32_t binade = 1 << 23, infinity = 255 * binade;
  constexpr uint32_t unitBelowTop = 21 * binade, carries = 0x8080;
  for (size_t at = 0; at < count; at += runDepth, ++runs) {
    auto values = loadUpTo<Vector<float, runDepth>>(
        cells + at, (count - at) * sizeof(Cell));
    uint32_t largest = __builtin_reduce_max(
        bitCast<Vector<uint32_t, runDepth>>(values) & 0x7FFFFFFF);
    if (largest >= infinity || (largest && largest < unitBelowTop + binade))
      return false;
    runs->unit =
        largest ? bitCast<float>((largest & infinity) - unitBelowTop) : 1;
    auto integers = convert<Vector<int32_t, runDepth>>(
        __builtin_elementwise_roundeven(values * (1 / runs->unit)));
    runs->sumOfIntegers = static_cast<float>(__builtin_reduce_add(integers));
    // A digit of 128 or more borrows from the next.
    auto balanced = (integers + carries) ^ carries;
#pragma unroll
    for (size_t i = 0; i < digitCount; ++i)
      store(runs->digits[i],
            convert<Vector<int8_t, runDepth>>(balanced >> 8 * i));
  }
  return true;
}

using NativeDwords = Vector<uint32_t, nativeBytes / 4>;
using NativeWords = Vector<uint16_t, nativeBytes / 2>;

// Each multiplies lanes, and adds neighbouring products. Only codes lack signs.
#ifdef __AVX512F__
inline NativeWords dotBytes(NativeDwords codes, NativeDwords digits) {
  return bitCast<NativeWords>(
      _mm512_maddubs_epi16(bitCast<__m512i>(codes), bitCast<__m512i>(digits)));
}
inline NativeDwords dotWords(NativeWords a, NativeWords b) {
  return bitCast<NativeDwords>(
      _mm512_madd_epi16(bitCast<__m512i>(a), bitCast<__m512i>(b)));
}
#else
inline NativeWords dotBytes(NativeDwords codes, NativeDwords digits) {
  return bitCast<NativeWords>(
      _mm256_maddubs_epi16(bitCast<__m256i>(codes), bitCast<__m256i>(digits)));
}
inline NativeDwords dotWords(NativeWords a, NativeWords b) {
  return bitCast<NativeDwords>(
      _mm256_madd_epi16(bitCast<__m256i>(a), bitCast<__m256i>(b)));
}
#endif

/// For each row of a panel, the sum of its unsigned codes times `run`'s
/// integers. That is under 15 * 32 * 2^22, and so fits.
template <bool IsSigned>
[[gnu::always_inline]] inline Floats multiplyRun(const Run &run,
                                                 const std::byte *codes) {
  constexpr size_t parts = sizeof(Dwords) / nativeBytes;
  NativeWords sums[parts][digitCount] = {};
#pragma unroll
  for (size_t at = 0; at < runDepth; at += 4)
#pragma unroll
    for (size_t part = 0; part < parts; ++part) {
      size_t offset = (at / 8 * parts + part) * nativeBytes;
      if (at % 8 == 0 && offset % cacheLine == 0)
        prefetch(codes, runsAhead * runBytes + offset);
      auto bundle =
          load<NativeDwords>(codes + offset) ^ (IsSigned ? 0x88888888 : 0);
#pragma unroll
      for (size_t i = 0; i < digitCount; ++i) {
        NativeWords &sum = sums[part][i];
        sum += dotBytes(bundle >> at % 8 & 0x0F0F0F0F,
                        load<uint32_t>(run.digits[i] + at));
        asm("" : "+v"(sum)); // As in `settle`.
      }
    }

  NativeDwords totals[parts];
#pragma unroll
  for (size_t part = 0; part < parts; ++part)
    totals[part] = dotWords(sums[part][0], 1) + dotWords(sums[part][1], 256) +
                   (dotWords(sums[part][2], 1) << 16);
  return convert<Floats>(load<Vector<int32_t>>(totals));
}

/// Adds `depths` of the panel at `firstRow` to `sums`. Its codes, scales and
/// zero points are streams enough to keep memory busy.
template <bool IsSigned>
[[gnu::noinline]] void streamRuns(const Run *run, Operand rhs, size_t firstRow,
                                  Interval depths, const std::byte *codes,
                                  Floats *sums) {
  size_t block = blockOf(rhs, depths.begin),
         blockDepth = rhs.scaleLayout.blockDepth;
  // Without blocks this is 0, which no later depth equals.
  size_t blockEnd = (block + 1) * blockDepth;
  PanelScales scales(rhs, firstRow, block);
  Floats total = *sums;
  for (size_t at = depths.begin; at < depths.begin + depths.size;
       codes += runBytes, ++run) {
    scales.prefetchAt(runsAhead * bandRows);
    Floats sum = multiplyRun<IsSigned>(*run, codes);
    Bytes zeros = scales.zeroPoints();
    Floats offsets = IsSigned
                         ? convert<Floats>(bitCast<Vector<int8_t>>(zeros)) + 8
                         : convert<Floats>(zeros);
    sum = __builtin_elementwise_fma(offsets, Floats(-run->sumOfIntegers), sum);
    total = __builtin_elementwise_fma(sum * run->unit, scales.ofBlock(), total);
    at += runDepth;
    if (at == blockEnd) {
      blockEnd += blockDepth;
      scales.advance();
    }
  }
  *sums = total;
}

} // namespace fp8::rt::gemm::FP8_GEMM_VARIANT

#endif // FP8RT_CPU_GEMM_DIGITS_H
