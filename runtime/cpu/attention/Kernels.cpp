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

#include "cpu/attention/Gradients.h"

namespace fp8::rt::attention::FP8_GEMM_VARIANT {
namespace {

/// A row of a partial result is its maximum, its totals, and then its sums.
size_t partialBytes(const Problem &problem) {
  return (2 + divideUp(problem.valueDepth, width)) * sizeof(Floats);
}

class Sweep {
public:
  Sweep(const Problem &problem, const Block &block, std::byte *scratch)
      : problem(problem), block(block), space(problem, scratch) {
    for (size_t row = 0; row < block.rows.size; ++row) {
      rows[row] = rowOf(problem, block, row);
      space.totals(row) = 0;
      for (size_t i = 0; i < space.valueVectors; ++i)
        space.sums(row)[i] = 0;
    }
  }

  /// Adds those of `keys` that the rows can see.
  void add(Keys keys) {
    withWideFormat(problem.format, [&]<typename F> {
      size_t count = block.rows.size;
      decodeQueries<F>();
      Keys visible = visibleTo(0, count);
      size_t first = visible.begin / stretchKeys * stretchKeys;
      for (first = first < keys.begin ? keys.begin : first;
           first < min(visible.end, keys.end); first += stretchKeys) {
        valuesAreFinite =
            decodeStretch<F>(problem, block, {first, visible}, space);
        for (size_t row = 0; row < count; row += tileRows)
          withConstant<tileRows>(min(tileRows, count - row), [&]<size_t Rows> {
            addTile<Rows>(row, {first, visibleTo(row, Rows)});
          });
      }
    });
  }

  void storePartial(std::byte *partial) const {
    for (size_t row = 0; row < block.rows.size; ++row) {
      std::byte *line = partial + row * partialBytes(problem);
      store(line, rows[row].maximum);
      store(line + sizeof(Floats), space.totals(row));
      std::memcpy(line + 2 * sizeof(Floats), space.sums(row),
                  space.valueVectors * sizeof(Floats));
    }
  }

  void addPartial(const std::byte *partial) {
    for (size_t row = 0; row < block.rows.size; ++row) {
      const std::byte *line = partial + row * partialBytes(problem);
      float &maximum = rows[row].maximum, other = load<float>(line);
      Floats maxima = maximum;
      maxima[1] = other;
      maximum = other > maximum ? other : maximum;
      Floats decays = exponential(maxima - shiftFor(maximum));
      auto join = [&](Floats &own, size_t index) {
        own = fma(own, decays[0],
                  load<Floats>(line + index * sizeof(Floats)) * decays[1]);
      };
      join(space.totals(row), 1);
      for (size_t i = 0; i < space.valueVectors; ++i)
        join(space.sums(row)[i], 2 + i);
    }
  }

  void storeResult() const {
    withWideFormat(problem.format, [&]<typename F> {
      size_t bytes = problem.valueDepth * elementBytes<F>;
      for (size_t row = 0; row < block.rows.size; ++row) {
        fetchAhead(problem.result, row, bytes);
        float total = reduce<width>(space.totals(row),
                                    [](auto a, auto b) { return a + b; });
        std::byte *result = problem.result + rows[row].index * bytes;
        for (size_t i = 0; i < space.valueVectors; ++i) {
          Floats mean = total == 0 ? Floats(0) : space.sums(row)[i] / total;
          storeVector<F>(result, problem.valueDepth, i, mean);
        }
      }
    });
  }

private:
  template <typename F>
  void decodeQueries() {
    size_t bytes = problem.depth * elementBytes<F>;
    for (size_t row = 0; row < block.rows.size; ++row) {
      fetchAhead(problem.query, row, bytes);
      const std::byte *query = problem.query + rows[row].index * bytes;
      for (size_t i = 0; i < space.depthVectors; ++i)
        space.query(row)[i] = loadVector<F>(query, problem.depth, i);
    }
  }

  /// The hardware does not foresee the jumps over other groups' heads.
  void fetchAhead(const std::byte *data, size_t row, size_t bytes) const {
    constexpr size_t rowsAhead = 6;
    size_t index = rows[min(row + rowsAhead, block.rows.size - 1)].index;
    for (size_t byte = 0; byte < bytes; byte += cacheLine)
      prefetch(data, index * bytes + byte);
  }

  template <size_t Rows>
  [[gnu::noinline]] void addTile(size_t firstRow, Stretch keys) {
    if (keys.begin == keys.end)
      return;
    for (size_t panel = keys.firstPanel(); panel < keys.endPanel(); ++panel) {
      Floats tile[Rows] = {};
      accumulate(tile, reinterpret_cast<float *>(space.query(firstRow)),
                 space.depthVectors * width, space.keys(panel), problem.depth);
#pragma unroll
      for (size_t row = 0; row < Rows; ++row)
        space.scores(row)[panel] = tile[row] * problem.scale;
    }

    Floats decays = weigh(firstRow, Rows, keys);
    if (!valuesAreFinite)
      return addVisibleValues(firstRow, Rows, keys, decays);
    for (size_t i = 0; i < space.valueVectors; ++i) {
      Floats tile[Rows];
#pragma unroll
      for (size_t row = 0; row < Rows; ++row)
        tile[row] = space.sums(firstRow + row)[i] * decays[row];
      accumulate(tile, reinterpret_cast<float *>(space.weights(0)) + keys.begin,
                 stretchKeys, space.values(i) + keys.begin,
                 keys.end - keys.begin);
#pragma unroll
      for (size_t row = 0; row < Rows; ++row)
        space.sums(firstRow + row)[i] = tile[row];
    }
  }

  /// Turns a tile's scores into weights. Returns, a row in each lane, the
  /// factor by which earlier weights have shrunk.
  [[gnu::noinline]] Floats weigh(size_t firstRow, size_t count, Stretch keys) {
    Floats drops = 0;
    for (size_t i = 0; i < count; ++i) {
      Row &row = rows[firstRow + i];
      Floats *scores = space.scores(i);
      if (problem.mask.data)
        applyMask(problem, problem.mask.data + row.maskOffset, keys, scores);
      hideAllBut(row.visible, keys, scores);

      Floats largest = row.maximum;
      for (size_t panel = keys.firstPanel(); panel < keys.endPanel(); ++panel)
        largest = larger(scores[panel], largest);
      float raised =
          reduce<width>(largest, [](auto a, auto b) { return a > b ? a : b; });
      drops =
          laneNumbers() == uint32_t(i) ? row.maximum - shiftFor(raised) : drops;
      row.maximum = raised;
    }

    Floats decays = exponential(drops);
    for (size_t i = 0; i < count; ++i) {
      const Floats *scores = space.scores(i);
      Floats *weights = space.weights(i), total = 0;
      float shift = shiftFor(rows[firstRow + i].maximum);
      for (size_t panel = keys.firstPanel(); panel < keys.endPanel(); ++panel)
        total += weights[panel] = exponential(scores[panel] - shift);
      Floats &totals = space.totals(firstRow + i);
      totals = fma(totals, decays[i], total);
    }
    return decays;
  }

  /// The slow way, for when a weight of 0 would not cancel a hidden value.
  void addVisibleValues(size_t firstRow, size_t count, Stretch keys,
                        Floats decays) {
    for (size_t row = 0; row < count; ++row) {
      const auto *scores = reinterpret_cast<float *>(space.scores(row));
      const auto *weights = reinterpret_cast<float *>(space.weights(row));
      for (size_t i = 0; i < space.valueVectors; ++i) {
        Floats &sum = space.sums(firstRow + row)[i];
        sum *= decays[row];
        for (size_t key = keys.begin; key < keys.end; ++key)
          if (scores[key] != hidden)
            sum = fma(weights[key], space.values(i)[key], sum);
      }
    }
  }

  Keys visibleTo(size_t firstRow, size_t count) const {
    return {rows[firstRow].visible.begin,
            rows[firstRow + count - 1].visible.end};
  }

  const Problem problem;
  const Block block;
  const Workspace space;
  Row rows[maxRows];
  bool valuesAreFinite = true;
};

size_t scratchBytes(const Problem &problem) {
  return Workspace(problem, nullptr).bytes();
}

void attend(const Problem &problem, const Block &block, std::byte *scratch) {
  Sweep sweep(problem, block, scratch);
  sweep.add({0, problem.keys});
  sweep.storeResult();
}

void attendPart(const Problem &problem, const Block &block, Keys keys,
                std::byte *partial, std::byte *scratch) {
  Sweep sweep(problem, block, scratch);
  sweep.add(keys);
  sweep.storePartial(partial);
}

void join(const Problem &problem, const Block &block, const std::byte *partials,
          size_t count, std::byte *scratch) {
  Sweep sweep(problem, block, scratch);
  for (size_t part = 0; part < count; ++part)
    sweep.addPartial(partials + part * block.rows.size * partialBytes(problem));
  sweep.storeResult();
}

} // namespace

extern const Kernels kernels{
    .rowGranule = tileRows,
    .maxRows = maxRows,
    .scratchBytes = scratchBytes,
    .partialBytes = partialBytes,
    .attend = attend,
    .attendPart = attendPart,
    .join = join,
    .gradient = {gradientScratchBytes, sumsBytes, addBlock, joinSums}};

} // namespace fp8::rt::attention::FP8_GEMM_VARIANT
