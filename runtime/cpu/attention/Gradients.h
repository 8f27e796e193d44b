//===- Gradients.h - One block's share of the gradients ---------*- C++ -*-===//
//
// With weights p = softmax(scale q·kᵀ + mask), the result's gradient g, and
// d = g·vᵀ, the gradient of q·kᵀ is s = scale p (d - Σ p d). Then those of the
// query, the key and the value are s·k, sᵀ·q and pᵀ·g.
//
// A block keeps p and d for all the keys that it sees. So it needs nothing from
// the forward pass, and still computes each of the five products once: two on a
// first pass over the stretches, and three on a second.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_CPU_ATTENTION_GRADIENTS_H
#define FP8RT_CPU_ATTENTION_GRADIENTS_H

#include "cpu/attention/GradientSpace.h"
#include "cpu/attention/Stretch.h"

namespace fp8::rt::attention::FP8_GEMM_VARIANT {

template <typename F>
class GradientSweep {
public:
  GradientSweep(const Problem &problem, const Block &block, std::byte *scratch)
      : problem(problem), count(block.rows.size), space(problem, scratch),
        keys(problem, block, problem.key, problem.depth),
        values(problem, block, problem.value, problem.valueDepth) {
    for (size_t row = 0; row < count; ++row)
      rows[row] = rowOf(problem, block, row);
    visible = visibleTo(0, count);
  }

  void run(std::byte *sums) {
    decodeRows(problem.query, problem.depth, space.queries());
    decodeRows(problem.resultGradient, problem.valueDepth,
               space.resultGradients());
    forEachStretch(visible, [&](Stretch stretch) {
      multiply(space.queries(), keys, stretch, space.scores(stretch.first));
      finishScores(stretch);
      multiply(space.resultGradients(), values, stretch,
               space.slopes(stretch.first));
    });
    for (size_t row = 0; row < count; ++row)
      weigh(row);

    std::memset(space.queryGradients()[0], 0,
                count * space.depthVectors * sizeof(Floats));
    forEachStretch(visible, [&](Stretch stretch) {
      auto *own = reinterpret_cast<Floats *>(
          sums + stretch.first / stretchKeys * sumsBytesOfStretch(problem));
      finishWeights(stretch);
      addToQueries(stretch);
      addToKeys(space.slopes(stretch.first), space.queries(),
                space.depthVectors, stretch, own);
      addToKeys(space.scores(stretch.first), space.resultGradients(),
                space.valueVectors, stretch,
                own + space.depthVectors * sumsStride);
    });
    size_t bytes = problem.depth * elementBytes<F>;
    for (size_t row = 0; row < count; ++row)
      for (size_t i = 0; i < space.depthVectors; ++i)
        storeVector<F>(problem.queryGradient + rows[row].index * bytes,
                       problem.depth, i, space.queryGradients()[row][i]);
  }

private:
  template <typename Body>
  static void forEachStretch(Keys keys, Body body) {
    if (keys.begin == keys.end)
      return;
    for (size_t first = keys.begin / stretchKeys * stretchKeys;
         first < keys.end; first += stretchKeys)
      body(Stretch(first, keys));
  }

  /// Calls `body<Rows>(firstRow, keys)` for the tiles that see any of
  /// `stretch`.
  template <typename Body>
  void forEachTile(Stretch stretch, Body body) const {
    for (size_t row = 0; row < count; row += tileRows)
      withConstant<tileRows>(min(tileRows, count - row), [&]<size_t Rows> {
        Stretch seen(stretch.first, visibleTo(row, Rows));
        if (seen.begin < seen.end)
          body.template operator()<Rows>(row, seen);
      });
  }

  Keys visibleTo(size_t firstRow, size_t size) const {
    return {rows[firstRow].visible.begin,
            rows[firstRow + size - 1].visible.end};
  }

  void decodeRows(const std::byte *data, size_t depth, Grid decoded) const {
    constexpr size_t rowsAhead = 6;
    size_t bytes = depth * elementBytes<F>;
    for (size_t row = 0; row < count; ++row) {
      size_t ahead = rows[min(row + rowsAhead, count - 1)].index;
      for (size_t byte = 0; byte < bytes; byte += cacheLine)
        prefetch(data, ahead * bytes + byte);
      for (size_t i = 0; i * width < depth; ++i)
        decoded[row][i] =
            loadVector<F>(data + rows[row].index * bytes, depth, i);
    }
  }

  /// products = lhs · headᵀ, in the panels that each tile sees.
  [[gnu::noinline]] void multiply(Grid lhs, HeadRows<F> head, Stretch stretch,
                                  Grid products) const {
    Grid widened = space.byKey(), panels = space.transposed();
    for (size_t panel = stretch.firstPanel(); panel < stretch.endPanel();
         ++panel) {
      size_t first = stretch.first + panel * width;
      size_t size = min(width, stretch.end - panel * width);
      for (size_t key = 0; key < size; ++key) {
        head.fetch(first + key + width);
        for (size_t i = 0; i * width < head.depth; ++i)
          widened[key][i] = head.vector(first + key, i);
      }
      transpose<uint32_t>(reinterpret_cast<std::byte *>(widened[0]),
                          widened.stride * sizeof(Floats), size,
                          head.depth * sizeof(float),
                          reinterpret_cast<std::byte *>(panels[panel]));
    }
    forEachTile(stretch, [&]<size_t Rows>(size_t firstRow, Stretch seen) {
      for (size_t panel = seen.firstPanel(); panel < seen.endPanel(); ++panel) {
        Floats tile[Rows] = {};
        accumulate(tile, lhs.scalars(firstRow), lhs.scalarStride(),
                   panels[panel], head.depth);
#pragma unroll
        for (size_t row = 0; row < Rows; ++row)
          products[firstRow + row][panel] = tile[row];
      }
    });
  }

  /// Scales and masks each row's products, and raises its maximum.
  [[gnu::noinline]] void finishScores(Stretch stretch) {
    for (size_t index = 0; index < count; ++index) {
      Row &row = rows[index];
      Stretch seen(stretch.first, row.visible);
      if (seen.begin == seen.end)
        continue;
      Floats *scores = space.scores(stretch.first)[index],
             largest = row.maximum;
      for (size_t panel = seen.firstPanel(); panel < seen.endPanel(); ++panel)
        scores[panel] *= problem.scale;
      if (problem.mask.data)
        applyMask(problem, problem.mask.data + row.maskOffset, seen, scores);
      hideAllBut(row.visible, seen, scores);
      for (size_t panel = seen.firstPanel(); panel < seen.endPanel(); ++panel)
        largest = larger(scores[panel], largest);
      row.maximum =
          reduce<width>(largest, [](auto a, auto b) { return a > b ? a : b; });
    }
  }

  /// Turns a row's scores into weights that have yet to be divided by their
  /// total, and finds that and Σ p d.
  [[gnu::noinline]] void weigh(size_t row) {
    float shift = shiftFor(rows[row].maximum);
    Floats totals = 0, weighted = 0;
    forEachStretch(rows[row].visible, [&](Stretch seen) {
      Floats *scores = space.scores(seen.first)[row];
      Floats *slopes = space.slopes(seen.first)[row];
      for (size_t panel = seen.firstPanel(); panel < seen.endPanel(); ++panel) {
        // A hidden key's value may be anything.
        Floats slope = scores[panel] == hidden ? 0 : slopes[panel];
        Floats weight = exponential(scores[panel] - shift);
        scores[panel] = weight;
        slopes[panel] = slope;
        totals += weight;
        weighted = fma(weight, slope, weighted);
      }
    });
    auto add = [](auto a, auto b) { return a + b; };
    float total = reduce<width>(totals, add);
    shares[row] = total == 0 ? 0 : 1 / total;
    means[row] = reduce<width>(weighted, add) * shares[row];
  }

  /// Leaves p and s, with zeros where a row sees less than the block.
  [[gnu::noinline]] void finishWeights(Stretch stretch) const {
    float scale = problem.scale;
    for (size_t row = 0; row < count; ++row) {
      Stretch seen(stretch.first, rows[row].visible);
      Floats *weights = space.scores(stretch.first)[row];
      Floats *slopes = space.slopes(stretch.first)[row];
      float share = shares[row], mean = means[row];
      size_t begin = seen.firstPanel(),
             end = seen.begin < seen.end ? seen.endPanel() : 0;
      for (size_t panel = stretch.firstPanel(); panel < stretch.endPanel();
           ++panel) {
        if (panel < begin || panel >= end) {
          weights[panel] = slopes[panel] = 0;
          continue;
        }
        Floats weight = weights[panel] *= share;
        slopes[panel] = weight * (slopes[panel] - mean) * scale;
      }
    }
  }

  [[gnu::noinline]] void addToQueries(Stretch stretch) const {
    Grid decoded = space.byVector(), sums = space.queryGradients();
    Grid slopes = space.slopes(stretch.first);
    for (size_t key = stretch.begin; key < stretch.end; ++key) {
      keys.fetch(stretch.first + key + width);
      for (size_t i = 0; i < space.depthVectors; ++i)
        decoded[i][key] = keys.vector(stretch.first + key, i);
    }
    forEachTile(stretch, [&]<size_t Rows>(size_t firstRow, Stretch seen) {
      for (size_t i = 0; i < space.depthVectors; ++i) {
        Floats tile[Rows] = {};
        accumulate(tile, slopes.scalars(firstRow) + seen.begin,
                   slopes.scalarStride(), decoded[i] + seen.begin,
                   seen.end - seen.begin);
#pragma unroll
        for (size_t row = 0; row < Rows; ++row)
          sums[firstRow + row][i] += tile[row];
      }
    });
  }

  /// sums += factorsᵀ · rhs, over the rows that see each tile of keys.
  [[gnu::noinline]] void addToKeys(Grid factors, Grid rhs, size_t vectors,
                                   Stretch stretch, Floats *sums) const {
    size_t begin = 0, end = 0;
    for (size_t key = stretch.begin; key < stretch.end; key += tileRows)
      withConstant<tileRows>(
          min(tileRows, stretch.end - key), [&]<size_t Size> {
            while (begin < count &&
                   rows[begin].visible.end <= stretch.first + key)
              ++begin;
            while (end < count &&
                   rows[end].visible.begin < stretch.first + key + Size)
              ++end;
            for (size_t i = 0; i < vectors; ++i) {
              Floats tile[Size] = {};
#pragma unroll 4
              for (size_t row = begin; row < end; ++row)
#pragma unroll
                for (size_t j = 0; j < Size; ++j)
                  tile[j] =
                      fma(factors.scalars(row)[key + j], rhs[row][i], tile[j]);
#pragma unroll
              for (size_t j = 0; j < Size; ++j)
                sums[i * sumsStride + key + j] += tile[j];
            }
          });
  }

  const Problem problem;
  const size_t count;
  const GradientSpace space;
  const HeadRows<F> keys, values;
  Keys visible;
  Row rows[blockRows];
  /// For each row, 1 over its total weight, and Σ p d.
  float shares[blockRows], means[blockRows];
};

inline size_t gradientScratchBytes(const Problem &problem) {
  return GradientSpace(problem, nullptr).bytes();
}

inline void addBlock(const Problem &problem, const Block &block,
                     std::byte *sums, std::byte *scratch) {
  withWideFormat(problem.format, [&]<typename F> {
    GradientSweep<F>(problem, block, scratch).run(sums);
  });
}

inline void joinSums(const Problem &problem, const Block &block,
                     size_t firstKey, const std::byte *sums, size_t count) {
  const auto *next = reinterpret_cast<const Floats *>(
      sums + firstKey / stretchKeys * sumsBytesOfStretch(problem));
  size_t partStride = sumsBytes(problem) / sizeof(Floats);
  size_t size = min(stretchKeys, problem.keys - firstKey);
  auto join = [&]<typename F>(std::byte *gradient, size_t depth) {
    for (size_t key = 0; key < size; ++key) {
      size_t row =
          (block.batch * problem.keys + firstKey + key) * problem.keyHeads +
          block.keyHead;
      for (size_t i = 0; i * width < depth; ++i) {
        Floats total = 0;
        for (size_t part = 0; part < count; ++part)
          total += next[part * partStride + i * sumsStride + key];
        storeVector<F>(gradient + row * depth * elementBytes<F>, depth, i,
                       total);
      }
    }
    next += divideUp(depth, width) * sumsStride;
  };
  withWideFormat(problem.format, [&]<typename F> {
    join.template operator()<F>(problem.keyGradient, problem.depth);
    join.template operator()<F>(problem.valueGradient, problem.valueDepth);
  });
}

} // namespace fp8::rt::attention::FP8_GEMM_VARIANT

#endif // FP8RT_CPU_ATTENTION_GRADIENTS_H
