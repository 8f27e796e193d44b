//===- Kernels.h - What attention needs of an instruction set ---*- C++ -*-===//
//
// The heads that share a key head form a group, and a row is one query of one
// of them: row r is query r / groupHeads of head r % groupHeads. Attention.cpp
// cuts each group's rows into blocks, and Kernels.cpp computes a block. Where
// rows are too few for that, as in decoding, the keys are cut into parts.
// Gradients.h computes a block's share of the gradients.
//
// This header holds data only, for the reason that the GEMM's Kernels.h gives.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_CPU_ATTENTION_KERNELS_H
#define FP8RT_CPU_ATTENTION_KERNELS_H

#include "cpu/gemm/Kernels.h"

#include <cstdint>

namespace fp8::rt::attention {

using gemm::Format;
using gemm::Interval;

struct Mask {
  /// Null if there is none.
  const std::byte *data;
  /// Otherwise it holds numbers of `format`.
  bool isBool;
  Format format;
  /// In bytes, and 0 along a dimension that is broadcast.
  size_t batchStride, headStride, queryStride;
};

/// An Attention step of the schema, with its addresses.
struct Problem {
  size_t queries, keys, keyHeads, groupHeads, depth, valueDepth;
  Format format;
  float scale;
  bool causal;
  uint64_t window;
  int64_t position;
  Mask mask;
  const std::byte *query, *key, *value;
  std::byte *result;
  const std::byte *resultGradient;
  std::byte *queryGradient, *keyGradient, *valueGradient;
};

/// The keys from `begin` up to `end`.
struct Keys {
  size_t begin, end;
};

/// What causality and the window leave to a query. Neither end moves back from
/// one query to the next.
Keys visibleKeys(const Problem &problem, size_t query);

/// Keys are taken in stretches, which start on multiples of this.
constexpr size_t stretchKeys = 128;

struct Block {
  size_t batch, keyHead;
  Interval rows;
};

/// A group's key and value gradients are summed over its blocks in f32, in
/// memory that the caller aligns to `sumsAlignment` and zeroes.
struct GradientKernels {
  static constexpr size_t blockRows = 96, sumsAlignment = 128;

  size_t (*scratchBytes)(const Problem &problem);
  /// A multiple of `sumsAlignment`.
  size_t (*sumsBytes)(const Problem &problem);

  /// Computes a block of the query's gradient, and adds its terms to `sums`.
  void (*addBlock)(const Problem &problem, const Block &block, std::byte *sums,
                   std::byte *scratch);
  /// Computes the key and value gradients of the block's group, for the stretch
  /// from `firstKey`, out of `count` successive sums.
  void (*join)(const Problem &problem, const Block &block, size_t firstKey,
               const std::byte *sums, size_t count);
};

struct Kernels {
  /// A block is best a multiple of `rowGranule`, and has at most `maxRows`.
  size_t rowGranule, maxRows;

  /// One thread's scratch memory, which starts on a page.
  size_t (*scratchBytes)(const Problem &problem);
  /// One row's share of a partial result.
  size_t (*partialBytes)(const Problem &problem);

  /// Computes a block of the result.
  void (*attend)(const Problem &problem, const Block &block,
                 std::byte *scratch);
  /// Computes a block's partial result over some whole stretches.
  void (*attendPart)(const Problem &problem, const Block &block, Keys keys,
                     std::byte *partial, std::byte *scratch);
  /// Computes a block of the result from `count` successive partial ones.
  void (*join)(const Problem &problem, const Block &block,
               const std::byte *partials, size_t count, std::byte *scratch);

  GradientKernels gradient;
};

namespace avx2 {
extern const Kernels kernels;
} // namespace avx2
namespace avx512 {
extern const Kernels kernels;
} // namespace avx512

} // namespace fp8::rt::attention

#endif // FP8RT_CPU_ATTENTION_KERNELS_H
