//===- Digits.h - One row times integer codes, in integers ------*- C++ -*-===//
//
// For one row, making a float of each code takes longer than reading it. So
// each run of the row becomes integers instead, cut into signed digits that
// suit an integer dot product with the codes.
//
// The integers keep at least 22 bits of the run's largest value. What they drop
// is as small as a rounding of an f32 sum with that value in it, and their own
// sums round nothing.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_CPU_GEMM_DIGITS_H
#define FP8RT_CPU_GEMM_DIGITS_H

#include "cpu/gemm/Scales.h"
#include "cpu/gemm/Tile.h"

#include <type_traits>

namespace fp8::rt::gemm::FP8_GEMM_VARIANT {

/// The most depths whose products of a 4-bit code and a byte fit 16 bits in
/// pairs. Packed rows are padded to it.
constexpr size_t shortRun = 32;
/// Saves symmetric int8 most of the work at the ends of runs. Twice as many
/// products of a byte and a word might not fit 32 bits.
constexpr size_t longRun = 256;

/// Whether integer codes take this route. In a shorter sum, f32 loses less.
inline bool suitsDigits(const Operand &lhs, const Operand &rhs) {
  constexpr size_t leastDepth = 256;
  return lhs.rows == 1 && lhs.depth >= leastDepth &&
         segmentOf(rhs, shortRun) == shortRun;
}

using Integers = Vector<int32_t>;
using Piece = Vector<int32_t, shortRun>;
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

template <bool IsSigned>
using CodeByte = std::conditional_t<IsSigned, int8_t, uint8_t>;

template <bool IsSigned>
[[gnu::always_inline]] inline Integers loadZeroPoints(const std::byte *from) {
  return convert<Integers>(load<Vector<CodeByte<IsSigned>>>(from));
}

// A run's values are `unit` times integers of `precision` bits and a sign.
//   assign    takes the integers, a piece at a time
//   multiply  gives the exact sums of their products with a panel's codes, of
//             which `depths` are left. It calls `fetch(offset, line)` for the
//             cache line that is `line` lines past `offset` bytes of them
//   total     takes away the zero points' part, and makes floats of the sums

/// Three digits in base 256, which multiply the codes where they lie.
template <bool IsSigned>
struct NibbleRun {
  static constexpr size_t codeBits = 4, depth = shortRun;
  static constexpr int precision = 22;
  static constexpr size_t digitCount = 3;
  /// Of codes made unsigned. One is under 15 * 32 * 2^22, and so fits.
  using Sums = Integers;

  void assign(size_t /*at*/, Piece integers) {
    negatedSum = static_cast<float>(-__builtin_reduce_add(integers));
    // A digit of 128 or more borrows from the next.
    Piece balanced = (integers + 0x8080) ^ 0x8080;
#pragma unroll
    for (size_t i = 0; i < digitCount; ++i)
      store(digits[i], convert<Vector<int8_t, depth>>(balanced >> 8 * i));
  }

  [[gnu::always_inline]] Sums multiply(const std::byte *codes,
                                       size_t /*depths*/, auto fetch) const {
    constexpr size_t parts = sizeof(Dwords) / nativeBytes;
    NativeWords words[digitCount][parts] = {};
#pragma unroll
    for (size_t at = 0; at < depth; at += 4) {
      NativeDwords nibbles[parts];
#pragma unroll
      for (size_t part = 0; part < parts; ++part) {
        size_t offset = (at / 8 * parts + part) * nativeBytes;
        if (at % 8 == 0 && offset % cacheLine == 0)
          fetch(0, offset / cacheLine);
        auto bundle =
            load<NativeDwords>(codes + offset) ^ (IsSigned ? 0x88888888 : 0);
        nibbles[part] = bundle >> at % 8 & 0x0F0F0F0F;
      }
#pragma unroll
      for (size_t i = 0; i < digitCount; ++i) {
        NativeDwords four = load<uint32_t>(digits[i] + at);
#pragma unroll
        for (size_t part = 0; part < parts; ++part)
          words[i][part] =
              settled(words[i][part] + dotBytes(nibbles[part], four));
      }
    }

    NativeDwords sums[parts];
#pragma unroll
    for (size_t part = 0; part < parts; ++part)
      sums[part] = dotWords(words[0][part], 1) + dotWords(words[1][part], 256) +
                   (dotWords(words[2][part], 1) << 16);
    return load<Sums>(sums);
  }

  [[gnu::always_inline]] Floats total(Sums sums,
                                      const std::byte *zeroPoints) const {
    return __builtin_elementwise_fma(
        convert<Floats>(loadZeroPoints<IsSigned>(zeroPoints) +
                        (IsSigned ? 8 : 0)),
        Floats(negatedSum), convert<Floats>(sums));
  }

  int8_t digits[digitCount][depth];
  float negatedSum, unit;
};

/// Two digits in base 65536, which multiply the codes widened to words. Bytes
/// would need no widening, but the sum of two of their products may saturate.
template <bool IsSigned, bool HasZeroPoints>
struct ByteRun {
  static constexpr size_t codeBits = 8,
                          depth = HasZeroPoints ? shortRun : longRun;
  static constexpr int precision = 30;
  static constexpr size_t digitCount = 2;
  struct Sums {
    Integers ofDigit[digitCount];
  };

  void assign(size_t at, Piece integers) {
    Piece high = (integers + 0x8000) >> 16;
    Piece both[] = {integers - high * 0x10000, high};
#pragma unroll
    for (size_t i = 0; i < digitCount; ++i) {
      store(digits[i] + at, convert<Vector<int16_t, shortRun>>(both[i]));
      if (HasZeroPoints)
        sumsOfDigits[i] = __builtin_reduce_add(both[i]);
    }
  }

  [[gnu::always_inline]] Sums multiply(const std::byte *codes, size_t depths,
                                       auto fetch) const {
    constexpr size_t partBytes = nativeBytes / 2;
    constexpr size_t parts = sizeof(Dwords) / partBytes;
    using Part = Vector<CodeByte<IsSigned>, partBytes>;
    using Fours = Vector<uint64_t, nativeBytes / 8>;

    // A row's bundle becomes four words, and so its sum takes two lanes.
    NativeDwords halves[digitCount][parts] = {};
    size_t first = 0;
#pragma nounroll
    do {
#pragma unroll
      for (size_t done = 0; done < shortRun; done += 4) {
        size_t at = first + done;
        Fours fours[] = {load<uint64_t>(digits[0] + at),
                         load<uint64_t>(digits[1] + at)};
#pragma unroll
        for (size_t part = 0; part < parts; ++part) {
          size_t offset = at * width + part * partBytes;
          if (part * partBytes % cacheLine == 0)
            fetch(first * width, (done * width + part * partBytes) / cacheLine);
          auto words = convert<NativeWords>(load<Part>(codes + offset));
#pragma unroll
          for (size_t i = 0; i < digitCount; ++i)
            halves[i][part] =
                settled(halves[i][part] +
                        dotWords(words, bitCast<NativeWords>(fours[i])));
        }
      }
    } while (depth > shortRun && (first += shortRun) < min(depth, depths));

    Sums sums;
#pragma unroll
    for (size_t i = 0; i < digitCount; ++i) {
      auto lanes = load<Vector<int32_t, 2 * width>>(halves[i]);
      sums.ofDigit[i] = lanes.even + lanes.odd;
    }
    return sums;
  }

  [[gnu::always_inline]] Floats total(const Sums &sums,
                                      const std::byte *zeroPoints) const {
    Integers zeros = HasZeroPoints ? loadZeroPoints<IsSigned>(zeroPoints) : 0;
    auto of = [&](size_t i) {
      return convert<Floats>(sums.ofDigit[i] - zeros * sumsOfDigits[i]);
    };
    return __builtin_elementwise_fma(of(1), Floats(0x10000), of(0));
  }

  int16_t digits[digitCount][depth];
  int32_t sumsOfDigits[digitCount];
  float unit;
};

/// False if a value is not finite.
template <typename Run>
[[gnu::noinline]] bool splitIntoRuns(const Cell *cells, size_t count,
                                     Run *runs) {
  constexpr int bias = 127, mantissaBits = 23, finestShift = 149;
  auto powerOfTwo = [](int power) {
    return bitCast<float>((power + bias) << mantissaBits);
  };

  auto valuesAt = [&](size_t at) {
    return loadUpTo<Vector<float, shortRun>>(cells + at,
                                             (count - at) * sizeof(Cell));
  };

  for (size_t begin = 0; begin < count; begin += Run::depth, ++runs) {
    size_t end = min(begin + Run::depth, count);
    Piece magnitudes = 0;
    for (size_t at = begin; at < end; at += shortRun)
      magnitudes = __builtin_elementwise_max(
          magnitudes, bitCast<Piece>(valuesAt(at)) & 0x7FFFFFFF);
    int largest = __builtin_reduce_max(magnitudes);
    int exponent = (largest >> mantissaBits) - bias;
    if (exponent > bias)
      return false;
    // Zeros get a normal unit, since some CPUs are slow with subnormals.
    if (exponent == -bias)
      exponent = largest ? 31 - __builtin_clz(largest) - finestShift : 0;

    // The whole shift may be beyond a float's range, but its halves are not.
    int shift =
        __builtin_elementwise_min(Run::precision - 1 - exponent, finestShift);
    int half = shift / 2, rest = shift - half;
    runs->unit = powerOfTwo(-half) * powerOfTwo(-rest);
    for (size_t at = begin; at < end; at += shortRun)
      runs->assign(at - begin,
                   convert<Piece>(__builtin_elementwise_roundeven(
                       valuesAt(at) * powerOfTwo(half) * powerOfTwo(rest))));
  }
  return true;
}

} // namespace fp8::rt::gemm::FP8_GEMM_VARIANT

#endif // FP8RT_CPU_GEMM_DIGITS_H
