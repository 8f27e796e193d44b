//===- Stretch.h - Reads a stretch of keys, values and mask -----*- C++ -*-===//

#ifndef FP8RT_CPU_ATTENTION_STRETCH_H
#define FP8RT_CPU_ATTENTION_STRETCH_H

#include "cpu/attention/Workspace.h"
#include "cpu/gemm/Pack.h"

namespace fp8::rt::attention::FP8_GEMM_VARIANT {

/// Those of some keys that lie in one stretch, counted from its first.
struct Stretch {
  Stretch(size_t first, Keys keys)
      : first(first), begin(clamp(keys.begin)), end(clamp(keys.end)) {}

  size_t firstPanel() const { return begin / width; }
  size_t endPanel() const { return divideUp(end, width); }

  size_t first, begin, end;

private:
  size_t clamp(size_t key) const {
    return key < first ? 0 : min(key - first, stretchKeys);
  }
};

struct Row {
  /// Its place in the query and in the result.
  size_t index;
  size_t maskOffset;
  Keys visible;
  /// The largest score so far. The row's weights are relative to it.
  float maximum;
};

inline Row rowOf(const Problem &problem, const Block &block, size_t row) {
  const Mask &mask = problem.mask;
  size_t heads = problem.keyHeads * problem.groupHeads;
  size_t query = (block.rows.begin + row) / problem.groupHeads;
  size_t head = block.keyHead * problem.groupHeads +
                (block.rows.begin + row) % problem.groupHeads;
  return {(block.batch * problem.queries + query) * heads + head,
          block.batch * mask.batchStride + head * mask.headStride +
              query * mask.queryStride,
          visibleKeys(problem, query), hidden};
}

/// One head's keys or values.
template <typename F>
struct HeadRows {
  HeadRows(const Problem &problem, const Block &block, const std::byte *data,
           size_t depth)
      : depth(depth), bytes(depth * elementBytes<F>),
        stride(problem.keyHeads * bytes),
        start(data + block.batch * problem.keys * stride +
              block.keyHead * bytes) {}

  const std::byte *row(size_t key) const { return start + key * stride; }
  Floats vector(size_t key, size_t index) const {
    return loadVector<F>(row(key), depth, index);
  }
  void fetch(size_t key) const {
#pragma nounroll
    for (size_t byte = 0; byte < bytes; byte += cacheLine)
      prefetch(start, key * stride + byte);
  }

  size_t depth, bytes, stride;
  const std::byte *start;
};

/// Fills the workspace's keys and values. Returns whether the latter are
/// finite.
template <typename F>
[[gnu::noinline]] bool decodeStretch(const Problem &problem, const Block &block,
                                     Stretch stretch, Workspace space) {
  HeadRows<F> keys(problem, block, problem.key, problem.depth);
  HeadRows<F> values(problem, block, problem.value, problem.valueDepth);
  constexpr bool mustWiden = elementBytes<F> < sizeof(float);
  Dwords nonFinite = 0;

  for (size_t panel = stretch.firstPanel(); panel < stretch.endPanel();
       ++panel) {
    size_t begin = panel * width, count = min(width, stretch.end - begin);
    size_t first = stretch.first + begin;
    for (size_t j = 0; j < count; ++j) {
      keys.fetch(first + j + width);
      values.fetch(first + j + width);
      for (size_t i = 0; mustWiden && i < space.depthVectors; ++i)
        space.widenedKey(j)[i] = keys.vector(first + j, i);
      for (size_t i = 0; i < space.valueVectors; ++i) {
        Floats value = values.vector(first + j, i);
        space.values(i)[begin + j] = value;
        nonFinite |= bitCast<Dwords>(value * 0) & 0x7FFFFFFF;
      }
    }
    transpose<uint32_t>(
        mustWiden ? reinterpret_cast<std::byte *>(space.widenedKey(0))
                  : keys.row(first),
        mustWiden ? space.depthVectors * sizeof(Floats) : keys.stride, count,
        problem.depth * sizeof(float),
        reinterpret_cast<std::byte *>(space.keys(panel)));
  }
  return __builtin_reduce_or(nonFinite) == 0;
}

/// Applies one row of the mask to that row's scores.
inline void applyMask(const Problem &problem, const std::byte *row,
                      Stretch stretch, Floats *scores) {
  for (size_t panel = stretch.firstPanel(); panel < stretch.endPanel();
       ++panel) {
    size_t key = stretch.first + panel * width;
    Floats &score = scores[panel];
    if (problem.mask.isBool) {
      auto flags = loadUpTo<Bytes>(row + key, problem.keys - key);
      score = convert<Dwords>(flags) == 0 ? hidden : score;
      continue;
    }
    withWideFormat(problem.mask.format, [&]<typename F> {
      Floats added = loadVector<F>(row, problem.keys, key / width);
      score = added == hidden ? hidden : score + added;
    });
  }
}

/// Hides the scores in a stretch's panels that are not for `visible` keys.
inline void hideAllBut(Keys visible, Stretch stretch, Floats *scores) {
  Stretch own(stretch.first, visible);
  auto hideIn = [&](size_t panel) {
    Dwords keys = laneNumbers() + uint32_t(panel * width);
    scores[panel] = keys - uint32_t(own.begin) < uint32_t(own.end - own.begin)
                        ? scores[panel]
                        : hidden;
  };
  for (size_t panel = stretch.firstPanel(); panel * width < own.begin; ++panel)
    hideIn(panel);
  for (size_t panel = own.end / width; panel < stretch.endPanel(); ++panel)
    hideIn(panel);
}

} // namespace fp8::rt::attention::FP8_GEMM_VARIANT

#endif // FP8RT_CPU_ATTENTION_STRETCH_H
