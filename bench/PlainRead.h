//===- PlainRead.h - Loops that only read memory ----------------*- C++ -*-===//

#ifndef FP8_BENCH_PLAINREAD_H
#define FP8_BENCH_PLAINREAD_H

#include <immintrin.h>

#include <array>
#include <cstddef>

namespace fp8::bench {

/// Reads `bytes`, less a few lines, as interleaved streams.
template <size_t Streams, bool Prefetch>
void readStreams(const std::byte *start, size_t bytes) {
  constexpr size_t line = 64, distance = 1024;
  // The skew keeps the streams in different cache sets.
  constexpr size_t skew = 9 * line;
  size_t stride = bytes / line / Streams * line;
  size_t length = stride > skew ? stride - skew : stride;
  for (size_t offset = 0; offset < length; offset += line)
    for (size_t stream = 0; stream < Streams; ++stream) {
      const std::byte *at = start + stream * length + offset;
      if (Prefetch)
        __builtin_prefetch(at + distance);
      const auto *halves = reinterpret_cast<const __m256i *>(at);
      asm volatile("" ::"x"(halves[0]), "x"(halves[1]));
    }
}

/// How many streams suit a CPU's prefetchers, and whether they want help,
/// varies.
constexpr std::array plainReads{readStreams<1, false>, readStreams<1, true>,
                                readStreams<2, false>, readStreams<2, true>,
                                readStreams<4, false>, readStreams<4, true>,
                                readStreams<8, false>, readStreams<8, true>};

} // namespace fp8::bench

#endif // FP8_BENCH_PLAINREAD_H
