//===- Kernels.cpp - One block of an attention ----------------------------===//
//
// A thread takes the keys that its block can see a stretch at a time. It
// decodes their keys and values once, and runs tiles of rows past them: scores,
// then weights, then a weighted sum of values. The softmax is online: when a
// row meets a larger score, what it has summed so far is scaled down.
//
// Stretches and panels start on multiples of their size, and a hidden key adds
// exactly nothing. So a row's result does not depend on the rows around it.
//
//===----------------------------------------------------------------------===//

#include "cpu/attention/Workspace.h"
#include "cpu/gemm/Pack.h"

namespace fp8::rt::attention::FP8_GEMM_VARIANT {
namespace {

/// The keys from `begin` up to `end`.
struct Keys {
  size_t begin, end;

  bool empty() const { return begin >= end; }
  size_t firstPanel() const { return begin / width; }
  size_t endPanel() const { return divideUp(end, width); }
  /// Those in the stretch that starts at `first`, counted from there.
  Keys inStretch(size_t first) const {
    auto clamp = [&](size_t key) {
      return key < first ? 0 : min(key - first, stretchKeys);
    };
    return {clamp(begin), clamp(end)};
  }
};

class Sweep {
public:
  Sweep(const Problem &problem, const Block &block, std::byte *scratch)
      : problem(problem), block(block), layout(problem),
        state(*reinterpret_cast<Scores *>(scratch)),
        vectors(reinterpret_cast<Floats *>(scratch + sizeof(Scores))) {}

  template <typename F>
  void run() {
    size_t rows = block.rows.size;
    start<F>();
    Keys all = visibleTo(0, rows);
    for (stretch = all.begin / stretchKeys * stretchKeys; stretch < all.end;
         stretch += stretchKeys) {
      decodeStretch<F>(all.inStretch(stretch));
      for (size_t row = 0; row < rows; row += tileRows)
        withConstant<tileRows>(min(tileRows, rows - row),
                               [&]<size_t Rows> { attendTile<Rows>(row); });
    }
    finish<F>();
  }

private:
  template <typename F>
  void start() {
    for (size_t row = 0; row < block.rows.size; ++row) {
      const std::byte *query =
          problem.query + indexOf(row) * problem.depth * elementBytes<F>;
      for (size_t i = 0; i < layout.depthVectors; ++i)
        queryOf(row)[i] = loadVector<F>(query, problem.depth, i);
      for (size_t i = 0; i < layout.valueVectors; ++i)
        sumsOf(row)[i] = 0;
      state.maxima[row] = hidden;
      state.totals[row] = 0;

      __int128 next = __int128(problem.position) + queryIndex(row) + 1;
      auto clamp = [&](__int128 key) {
        return key < 0 ? 0 : key < problem.keys ? size_t(key) : problem.keys;
      };
      visible[row] = {problem.window ? clamp(next - problem.window) : 0,
                      problem.causal ? clamp(next) : problem.keys};
    }
  }

  template <typename F>
  void finish() {
    using Codes = typename F::Codes;
    size_t bytes = problem.valueDepth * elementBytes<F>;
    for (size_t row = 0; row < block.rows.size; ++row) {
      float total = reduce<width>(state.totals[row],
                                  [](auto a, auto b) { return a + b; });
      std::byte *result = problem.result + indexOf(row) * bytes;
      for (size_t i = 0; i < layout.valueVectors; ++i)
        storeUpTo(result + i * sizeof(Codes),
                  F::encode(total == 0 ? Floats(0) : sumsOf(row)[i] / total),
                  bytes - i * sizeof(Codes));
    }
  }

  template <typename F>
  [[gnu::noinline]] void decodeStretch(Keys keys) {
    size_t first = (block.batch * problem.keys + stretch) * problem.keyHeads +
                   block.keyHead;
    size_t keyBytes = problem.depth * elementBytes<F>;
    size_t valueBytes = problem.valueDepth * elementBytes<F>;
    size_t keyStride = problem.keyHeads * keyBytes;
    size_t valueStride = problem.keyHeads * valueBytes;
    Floats zeroIfFinite = 0;

    for (size_t panel = keys.firstPanel(); panel < keys.endPanel(); ++panel) {
      size_t begin = panel * width, count = min(width, keys.end - begin);
      const std::byte *key = problem.key + first * keyBytes + begin * keyStride;
      const std::byte *value =
          problem.value + first * valueBytes + begin * valueStride;
      Floats *widened = vectors + layout.widened;
      for (size_t j = 0; j < count; ++j) {
        for (size_t byte = 0; byte < keyBytes; byte += cacheLine)
          prefetch(key, (j + width) * keyStride + byte);
        for (size_t byte = 0; byte < valueBytes; byte += cacheLine)
          prefetch(value, (j + width) * valueStride + byte);
        for (size_t i = 0; i < layout.depthVectors; ++i)
          widened[j * layout.depthVectors + i] =
              loadVector<F>(key + j * keyStride, problem.depth, i);
        for (size_t i = 0; i < layout.valueVectors; ++i) {
          Floats values =
              loadVector<F>(value + j * valueStride, problem.valueDepth, i);
          valuesOf(i)[begin + j] = values;
          zeroIfFinite = bitCast<Floats>(bitCast<Dwords>(zeroIfFinite) |
                                         bitCast<Dwords>(values - values));
        }
      }
      size_t rowBytes = layout.depthVectors * sizeof(Floats);
      transpose<uint32_t>(reinterpret_cast<std::byte *>(widened), rowBytes,
                          count, rowBytes,
                          reinterpret_cast<std::byte *>(keysOf(panel)));
    }
    valuesAreFinite = __builtin_reduce_or(bitCast<Dwords>(zeroIfFinite)) == 0;
  }

  template <size_t Rows>
  [[gnu::noinline]] void attendTile(size_t firstRow) {
    Keys keys = visibleTo(firstRow, Rows).inStretch(stretch);
    if (keys.empty())
      return;

    for (size_t panel = keys.firstPanel(); panel < keys.endPanel(); ++panel) {
      Floats tile[Rows] = {};
      accumulate(tile, reinterpret_cast<float *>(queryOf(firstRow)),
                 layout.depthVectors * width, keysOf(panel), problem.depth);
#pragma unroll
      for (size_t row = 0; row < Rows; ++row)
        state.scores[row][panel] = tile[row] * problem.scale;
    }

    Floats decays = weigh(firstRow, Rows, keys);
    if (!valuesAreFinite)
      return addVisibleValues(firstRow, Rows, keys, decays);
    for (size_t i = 0; i < layout.valueVectors; ++i) {
      Floats tile[Rows];
#pragma unroll
      for (size_t row = 0; row < Rows; ++row)
        tile[row] = sumsOf(firstRow + row)[i] * decays[row];
      accumulate(tile, reinterpret_cast<float *>(state.weights) + keys.begin,
                 stretchKeys, valuesOf(i) + keys.begin, keys.end - keys.begin);
#pragma unroll
      for (size_t row = 0; row < Rows; ++row)
        sumsOf(firstRow + row)[i] = tile[row];
    }
  }

  /// Turns a tile's scores into weights. Returns, a row in each lane, the
  /// factor by which earlier weights have shrunk.
  [[gnu::noinline]] Floats weigh(size_t firstRow, size_t rows, Keys keys) {
    float shifts[tileRows], drops[width] = {};
    for (size_t row = 0; row < rows; ++row) {
      Floats *scores = state.scores[row];
      if (problem.mask.data)
        applyMask(firstRow + row, keys, scores);
      hideOthers(visible[firstRow + row].inStretch(stretch), keys, scores);

      float &maximum = state.maxima[firstRow + row];
      Floats largest = maximum;
      for (size_t panel = keys.firstPanel(); panel < keys.endPanel(); ++panel)
        largest = larger(scores[panel], largest);
      float raised =
          reduce<width>(largest, [](auto a, auto b) { return a > b ? a : b; });
      shifts[row] = raised == hidden ? 0 : raised;
      drops[row] = maximum - shifts[row];
      maximum = raised;
    }

    Floats decays = exponential(load<Floats>(drops));
    for (size_t row = 0; row < rows; ++row) {
      Floats total = 0;
      for (size_t panel = keys.firstPanel(); panel < keys.endPanel(); ++panel)
        total += state.weights[row][panel] =
            exponential(state.scores[row][panel] - shifts[row]);
      Floats &totals = state.totals[firstRow + row];
      totals = fma(totals, decays[row], total);
    }
    return decays;
  }

  static void hideOthers(Keys own, Keys keys, Floats *scores) {
    auto *lanes = reinterpret_cast<float *>(scores);
    for (size_t key = keys.firstPanel() * width; key < own.begin; ++key)
      lanes[key] = hidden;
    for (size_t key = own.end; key < keys.endPanel() * width; ++key)
      lanes[key] = hidden;
  }

  void applyMask(size_t row, Keys keys, Floats *scores) const {
    const Mask &mask = problem.mask;
    const std::byte *line = mask.data + block.batch * mask.batchStride +
                            headIndex(row) * mask.headStride +
                            queryIndex(row) * mask.queryStride;
    for (size_t panel = keys.firstPanel(); panel < keys.endPanel(); ++panel) {
      size_t key = stretch + panel * width;
      Floats &score = scores[panel];
      if (mask.isBool) {
        auto flags = loadUpTo<Bytes>(line + key, problem.keys - key);
        score = convert<Dwords>(flags) == 0 ? hidden : score;
        continue;
      }
      withWideFormat(mask.format, [&]<typename F> {
        Floats added = loadVector<F>(line, problem.keys, key / width);
        score = added == hidden ? hidden : score + added;
      });
    }
  }

  /// The slow way, for when a weight of 0 would not cancel a hidden value.
  void addVisibleValues(size_t firstRow, size_t rows, Keys keys,
                        Floats decays) {
    for (size_t row = 0; row < rows; ++row) {
      const auto *scores = reinterpret_cast<float *>(state.scores[row]);
      const auto *weights = reinterpret_cast<float *>(state.weights[row]);
      for (size_t i = 0; i < layout.valueVectors; ++i) {
        Floats &sum = sumsOf(firstRow + row)[i];
        sum *= decays[row];
        for (size_t key = keys.begin; key < keys.end; ++key)
          if (scores[key] != hidden)
            sum = fma(weights[key], valuesOf(i)[key], sum);
      }
    }
  }

  /// Later rows see no earlier keys, so the ends of the run decide.
  Keys visibleTo(size_t firstRow, size_t rows) const {
    return {visible[firstRow].begin, visible[firstRow + rows - 1].end};
  }

  size_t queryIndex(size_t row) const {
    return (block.rows.begin + row) / problem.groupHeads;
  }
  size_t headIndex(size_t row) const {
    return block.keyHead * problem.groupHeads +
           (block.rows.begin + row) % problem.groupHeads;
  }
  /// The row's place in the query and in the result.
  size_t indexOf(size_t row) const {
    size_t heads = problem.keyHeads * problem.groupHeads;
    return (block.batch * problem.queries + queryIndex(row)) * heads +
           headIndex(row);
  }

  Floats *queryOf(size_t row) const {
    return vectors + layout.queries + row * layout.depthVectors;
  }
  Floats *sumsOf(size_t row) const {
    return vectors + layout.sums + row * layout.valueVectors;
  }
  Floats *keysOf(size_t panel) const {
    return vectors + layout.keys + panel * layout.depthVectors * width;
  }
  Floats *valuesOf(size_t vector) const {
    return vectors + layout.values + vector * Layout::valueStride;
  }

  const Problem problem;
  const Block block;
  const Layout layout;
  Scores &state;
  Floats *const vectors;
  /// What causality and the window leave to each row.
  Keys visible[maxRows];
  /// The first key of the current stretch.
  size_t stretch = 0;
  bool valuesAreFinite = true;
};

size_t scratchBytes(const Problem &problem) {
  return sizeof(Scores) + Layout(problem).end * sizeof(Floats);
}

void attend(const Problem &problem, const Block &block, std::byte *scratch) {
  Sweep sweep(problem, block, scratch);
  withWideFormat(problem.format, [&]<typename F> { sweep.run<F>(); });
}

} // namespace

extern const Kernels kernels{.rowGranule = tileRows,
                             .maxRows = maxRows,
                             .scratchBytes = scratchBytes,
                             .attend = attend};

} // namespace fp8::rt::attention::FP8_GEMM_VARIANT
