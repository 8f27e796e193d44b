//===- Stream.h - Inner loops for very few rows -----------------*- C++ -*-===//
//
// These use each weight as soon as it is decoded, and apply a block's scale to
// the sum of each segment. They read several panels by turns, since one stream
// cannot keep memory busy. A panel's sums never depend on its companions.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_CPU_GEMM_STREAM_H
#define FP8RT_CPU_GEMM_STREAM_H

#include "cpu/gemm/Digits.h"
#include "cpu/gemm/Group.h"
#include "cpu/gemm/Integers.h"

namespace fp8::rt::gemm::FP8_GEMM_VARIANT {

/// The bytes of codes that a thread has asked for and not yet used.
constexpr size_t bytesInFlight = 4096;

/// Adds the product of `Rows` decoded rows and `Count` panels of floats to the
/// group's sums. It takes them all at once, to hide the latency of FMA.
template <typename F, size_t Rows, size_t Count, size_t LhsStride>
[[gnu::noinline]] void streamFloats(const Cell *lhs, const Operand &rhs,
                                    Interval depths, size_t segment,
                                    const Group &group) {
  constexpr size_t unroll = min(sliceSteps<F>, Count == 1 ? 4 : 2);
  size_t steps = divideUp(depths.size, 2);
  bool isScaled = hasBlocks(rhs);

  auto sumOf = [sums = group.sums, gap = group.gap](size_t i) -> Floats & {
    return sums[i / Rows * gap * Rows + i % Rows];
  };
  auto address = [panels = group.panels](size_t first, size_t i) {
    return panels[i % Count] + (first + i / Count) * stepBytes<F>;
  };
  GatheredScales gathered[Count];
  GroupScales<Count> scales(rhs, group, depths.begin, gathered);
  // Each round starts to decode the next, so that no load waits for its store.
  Staged<F> staged[unroll * Count];
#pragma unroll
  for (size_t i = 0; i < unroll * Count; ++i)
    staged[i].start(address(0, i));

  for (size_t first = 0; first < steps; scales.pass(segment)) {
    // Without scales, each sum is one chain over the whole depth.
    size_t end = isScaled ? min(first + segment / 2, steps) : steps;
    Floats tile[Count * Rows];
#pragma unroll
    for (size_t i = 0; i < Count * Rows; ++i)
      tile[i] = isScaled ? 0 : sumOf(i);

    do {
      size_t next = first + unroll < steps ? first + unroll : first;
      for (size_t member = 0; member < Count; ++member)
        for (size_t byte = 0; byte < unroll * stepBytes<F>; byte += cacheLine)
          prefetch(address(next, member), bytesInFlight / Count + byte);
      Cell cells[2][Rows];
#pragma unroll
      for (size_t i = 0; i < unroll * Count; ++i) {
        size_t member = i % Count, depth = 2 * (first + i / Count);
#pragma unroll
        for (size_t odd = 0; odd < 2; ++odd) {
          Step step = staged[i].finish();
#pragma unroll
          for (size_t row = 0; row < Rows; ++row) {
            if (member == 0)
              cells[odd][row] = lhs[row * LhsStride + depth + odd];
            Floats &sum = tile[member * Rows + row];
            sum = settled(Fma::accumulate(sum, cells[odd][row],
                                          odd ? step.odd : step.even));
          }
        }
        staged[i].start(address(next, i));
      }
    } while ((first += unroll) < end);

#pragma unroll
    for (size_t i = 0; i < Count * Rows; ++i)
      sumOf(i) = isScaled
                     ? __builtin_elementwise_fma(tile[i] * F::gain,
                                                 scales.of(i / Rows), sumOf(i))
                     : tile[i];
  }
}

/// Like streamFloats, for integers. Their decoders leave registers for only one
/// panel at a time.
template <typename F, size_t Rows, size_t LhsStride>
[[gnu::noinline]] void streamIntegers(const Cell *lhs, Operand rhs,
                                      Interval depths, size_t segment,
                                      Group group) {
  using Decoder = BundleDecoder<F>;
  constexpr size_t blocksAhead = 4, prefetchDistance = 1024;

  for (size_t begin = 0; begin < depths.size; begin += segment) {
    size_t end = min(begin + segment, depths.size);
    size_t block = blockOf(rhs, depths.begin + begin);

    for (size_t member = 0; member < group.count; ++member) {
      PanelScales scales(rhs, group.firstRowOf(member), block);
      scales.prefetchAt(blocksAhead * bandRows);
      Decoder decoder(scales.zeroPoints(), rhs.isSigned);

      // A lone row has two chains of sums, to hide the latency of FMA.
      Step parts[Rows] = {};
#pragma nounroll
      for (size_t at = begin; at < end; at += 2 * Decoder::steps) {
        const std::byte *bundle =
            group.panels[member] + packedBytes<F>(at) * width;
        for (size_t byte = 0; byte < Decoder::bytes; byte += cacheLine)
          prefetch(bundle, prefetchDistance + byte);
#pragma unroll
        for (size_t i = 0; i < Decoder::steps; ++i) {
          Step step = decoder.decode(bundle, i);
#pragma unroll
          for (size_t row = 0; row < Rows; ++row) {
            const Cell *cells = lhs + row * LhsStride + at + 2 * i;
            Floats &even = parts[row].even;
            Floats &odd = Rows == 1 ? parts[row].odd : even;
            even = Fma::accumulate(even, cells[0], step.even);
            odd = settled(Fma::accumulate(odd, cells[1], step.odd));
          }
        }
      }

      Floats *sums = group.sums + member * group.gap * Rows;
      Floats scale = scales.ofBlock();
#pragma unroll
      for (size_t row = 0; row < Rows; ++row) {
        Floats part = parts[row].even;
        if (Rows == 1)
          part += parts[row].odd;
        sums[row] =
            __builtin_elementwise_fma(part * decoderGain<F>, scale, sums[row]);
      }
    }
  }
}

/// Like streamIntegers, for one row that is split into runs. Each run's sums
/// are scaled a turn late, since waiting for them would stall the next turn.
template <typename Run, size_t Count>
[[gnu::noinline]] void streamDigits(const Run *runs, const Operand &rhs,
                                    Interval depths, const Group &group) {
  constexpr size_t runBytes = Run::depth * Run::codeBits / 8 * width;
  // How far beyond its next run a member fetches.
  constexpr size_t lead = bytesInFlight / 2 / Count;
  GatheredScales gathered[Count];
  GroupScales<Count> scales(rhs, group, depths.begin, gathered);
  Floats totals[Count];
#pragma unroll
  for (size_t member = 0; member < Count; ++member)
    totals[member] = group.sums[member * group.gap];

  typename Run::Sums late{};
  auto addLate = [&](const Run &run,
                     size_t member) __attribute__((always_inline)) {
    totals[member] = settled(__builtin_elementwise_fma(
        run.total(late, scales.zeroPointsOf(member)) * run.unit,
        scales.of(member), totals[member]));
  };

  Panels panels = group.panels;
  for (size_t at = 0; at < depths.size; at += Run::depth, ++runs)
#pragma unroll
    for (size_t member = 0; member < Count; ++member) {
      // Else the digits would be loaded once for all members, and spilled.
      asm volatile("" ::: "memory");
      size_t offset = at / Run::depth * runBytes;
      // Each turn fetches a share of every member's next run, so that no stream
      // falls idle.
      auto fetch = [&](size_t first, size_t line) {
        size_t share = (member * runBytes + first) / Count;
        prefetch(panels[line % Count],
                 offset + runBytes + lead + share + line / Count * cacheLine);
      };
      auto sums =
          runs->multiply(panels[member] + offset, depths.size - at, fetch);
      if (member > 0) {
        addLate(*runs, member - 1);
      } else if (at > 0) {
        addLate(runs[-1], Count - 1);
        scales.pass(Run::depth);
      }
      late = sums;
    }
  addLate(runs[-1], Count - 1);

#pragma unroll
  for (size_t member = 0; member < Count; ++member)
    group.sums[member * group.gap] = totals[member];
}

} // namespace fp8::rt::gemm::FP8_GEMM_VARIANT

#endif // FP8RT_CPU_GEMM_STREAM_H
