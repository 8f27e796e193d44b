//===- Kernels.cpp - One block of a product -------------------------------===//
//
// A thread computes a block of the result alone, a stretch of the depth at a
// time. For each stretch it decodes the block's lhs rows, which stay in L2;
// then it decodes one rhs panel after another into L1, and runs all rows past
// it. So operands cross the memory bus in their narrow types, threads share
// nothing, and scratch memory does not grow with the product.
//
// A product of very few rows is bound by memory instead, and streams the
// panels through registers.
//
//===----------------------------------------------------------------------===//

#include "cpu/gemm/Kernels.h"
#include "cpu/gemm/Rows.h"
#include "cpu/gemm/Segments.h"
#include "cpu/gemm/Stream.h"

namespace fp8::rt::gemm::FP8_GEMM_VARIANT {
namespace {

constexpr size_t maxRows = 264;
constexpr size_t maxColumns = 512;
constexpr size_t maxPanels = maxColumns / width;

/// A decoded panel and two tiles' rows share a 32 KB L1.
constexpr size_t stretchCells = FP8_GEMM_REGISTER_BYTES == 32 ? 192 : 128;

constexpr size_t maxStreamRows = 6;
constexpr size_t maxStreamPanels = 4;
/// Digits need no panels to hide latency, but two streams are read faster than
/// one.
constexpr size_t digitPanels = 2;
constexpr size_t streamDepth = 4096;
/// A stream is slow to start, and one row leaves room for longer stretches.
constexpr size_t oneRowDepth = 4 * streamDepth;

/// As many as leave a third of a tile's registers for decoding.
constexpr size_t streamPanels(size_t rows) {
  size_t panels = maxStreamPanels;
  while (panels > 1 && panels * rows > tileRows * 2 / 3)
    panels /= 2;
  return panels;
}

/// Decoded rows lie an odd number of cache lines apart, to use all of its sets.
constexpr size_t strideFor(size_t cells) {
  return cells + cacheLine / sizeof(Cell);
}

template <typename Run>
constexpr size_t runsBytes = oneRowDepth / Run::depth * sizeof(Run);

struct Scratch {
  alignas(cacheLine) Cell lhs[maxRows * strideFor(stretchCells)];
  /// One stretch of an rhs that did not arrive packed.
  std::byte codes[maxStreamPanels * stretchCells * sizeof(Floats)];
  Floats panel[stretchCells];
  Floats factors[maxPanels];
  /// Those of one stretch, where they are applied to each segment's sums.
  float lhsScales[maxRows][maxTileSegments];
  Floats rhsScales[maxTileSegments];
  alignas(cacheLine) std::byte runs[runsBytes<ByteRun<true, true>>];
  /// Indexed by panel, then by row.
  Floats sums[maxPanels * maxRows];
};
static_assert(maxStreamRows * strideFor(streamDepth) * sizeof(Cell) <=
              sizeof(Scratch::lhs));
static_assert(oneRowDepth * sizeof(Cell) <= sizeof(Scratch::lhs));
// Packed or not, a row is cut into the same runs, and so rounds alike.
static_assert(oneRowDepth % longRun == 0 &&
              sizeof(Scratch::panel) / width % longRun == 0);
static_assert(maxRows % tileRows == 0);
static_assert(!FP8_GEMM_BF16_DOT ||
              2 * stretchCells <= minTileSegment * maxTileSegments);

class Block {
public:
  Block(const Product &product, Interval rows, Interval columns,
        Scratch &scratch)
      : product(product), lhs(product.lhs), rhs(product.rhs), rows(rows),
        columns(columns), panelCount(divideUp(columns.size, width)),
        scratch(scratch) {}

  /// The arithmetic follows from the whole product, never from the block, so
  /// that the number of threads cannot change the result.
  template <typename Rhs>
  void accumulate() {
    // The loops of Segments.h leave no gain for the factors to make up.
    appliedGain = hasSegments<Rhs>(rhs) ? Rhs::gain : 1;
    if (lhs.rows <= maxStreamRows &&
        segmentOf(rhs, stretchCells) >= maxBundleDepth)
      return withConstant<maxStreamRows>(
          rows.size, [&]<size_t Rows> { stream<Rhs, Rows>(); });
#if FP8_GEMM_BF16_DOT
    if (suitsBf16Dot(lhs) && suitsBf16Dot(rhs))
      return multiply<Rhs, Bf16Dot>();
#endif
    multiply<Rhs, Fma>();
  }

  Sums getSums() const {
    return {scratch.sums, static_cast<const std::byte *>(factorsOf(0)),
            1 / appliedGain};
  }

private:
  template <typename Rhs, typename Arithmetic>
  void multiply() {
    constexpr size_t stretch = stretchCells * Arithmetic::cellDepth;
    constexpr size_t stride = strideFor(stretchCells);
    // Tiles are of nearly equal height, since a low one would wait on its sums.
    size_t tileCount = divideUp(rows.size, tileRows);
    size_t lowHeight = rows.size / tileCount, highTiles = rows.size % tileCount;

    bool scalesSums = Arithmetic::cellDepth > 1 &&
                      (hasRoundingScales(lhs) || hasRoundingScales(rhs));
    size_t segment = segmentOf(rhs, stretch);
    if (scalesSums) {
      segment = segmentOf(lhs, segment);
      clearSums();
    }

    for (size_t begin = 0; begin < lhs.depth; begin += stretch) {
      Interval depths{begin, min(stretch, lhs.depth - begin)};
      size_t cells = divideUp(depths.size, Arithmetic::cellDepth);
      decodeRows<Arithmetic>(lhs, rows, depths, !scalesSums, scratch.lhs,
                             stride);
      if (scalesSums && hasBlocks(lhs))
        listRowScales(lhs, rows, depths, segment, scratch.lhsScales);

      for (size_t panel = 0; panel < panelCount; ++panel) {
        const std::byte *codes = fetchPanels<Rhs>(panel, depths).codes;
        if (hasSegments<Rhs>(rhs))
          decodeSegments<Rhs, Arithmetic>(rhs, columnOf(panel), depths, segment,
                                          !scalesSums, codes, scratch.panel);
        else if constexpr (!Integer<Rhs>)
          decodePanel<Rhs, Arithmetic>(codes, divideUp(depths.size, 2),
                                       scratch.panel);
        if (scalesSums)
          listPanelScales(rhs, columnOf(panel), depths, segment,
                          scratch.rhsScales);
        size_t nextPanel = (panel + 1) % panelCount;
        size_t nextBegin = nextPanel == 0 ? begin + stretch : begin;

        for (size_t tile = 0, row = 0; tile < tileCount; ++tile) {
          size_t height = lowHeight + (tile < highTiles ? 1 : 0);
          const Cell *cellRows = scratch.lhs + row * stride;
          // The first tiles fetch the next panel, the others the next rows.
          Lookahead lookahead =
              tile < elementBytes<Rhs>
                  ? locate(nextPanel,
                           packedBytes<Rhs>(nextBegin) + tile * stretch,
                           elementBytes<Rhs>)
                  : Lookahead{cellRows + height * stride};
          Floats *sums = sumsOf(panel) + row;
          withConstant<tileRows>(height, [&]<size_t Rows> {
            if constexpr (Arithmetic::cellDepth > 1)
              if (scalesSums)
                return multiplySegments<Arithmetic, Rows, stride>(
                    cellRows, scratch.panel, cells, lookahead,
                    {segment / Arithmetic::cellDepth,
                     hasBlocks(lhs) ? scratch.lhsScales + row : nullptr,
                     scratch.rhsScales},
                    sums);
            multiplyTile<Arithmetic, Rows, stride>(
                cellRows, scratch.panel, cells, lookahead, begin > 0, sums);
          });
          row += height;
        }
      }
    }
  }

  template <typename Rhs, size_t Rows>
  void stream() {
    constexpr size_t stride = strideFor(streamDepth);
    size_t stretch = Rows == 1 ? oneRowDepth : streamDepth;
    if (!isPacked())
      stretch = sizeof(Scratch::panel) / width / elementBytes<Rhs>;
    size_t segment = segmentOf(rhs, stretchCells);
    clearSums();

    for (size_t begin = 0; begin < lhs.depth; begin += stretch) {
      Interval depths{begin, min(stretch, lhs.depth - begin)};
      decodeRows<Fma>(lhs, rows, depths, true, scratch.lhs, stride);
      if constexpr (Integer<Rhs> && Rows == 1)
        if (suitsDigits(lhs, rhs) && streamInDigits<Rhs>(depths))
          continue;

      forEachGroup<Rhs, streamPanels(Rows)>(
          depths, [&]<size_t Count>(const Group &group) {
            if constexpr (Integer<Rhs>)
              streamIntegers<Rhs, Rows, stride>(scratch.lhs, rhs, depths,
                                                segment, group);
            else
              streamFloats<Rhs, Rows, Count, stride>(scratch.lhs, rhs, depths,
                                                     segment, group);
          });
    }
  }

  /// False, with nothing done, if the decoded row has no digits.
  template <typename Rhs>
  bool streamInDigits(Interval depths) {
    if constexpr (Rhs::bits == 4)
      return rhs.isSigned ? streamRuns<Rhs, NibbleRun<true>>(depths)
                          : streamRuns<Rhs, NibbleRun<false>>(depths);
    else if (std::is_same_v<Rhs, SymmetricInt8> && !hasBlocks(rhs))
      return streamRuns<Rhs, ByteRun<true, false>>(depths);
    else
      return rhs.isSigned ? streamRuns<Rhs, ByteRun<true, true>>(depths)
                          : streamRuns<Rhs, ByteRun<false, true>>(depths);
  }

  template <typename Rhs, typename Run>
  bool streamRuns(Interval depths) {
    static_assert(runsBytes<Run> <= sizeof(Scratch::runs));
    auto *runs = reinterpret_cast<Run *>(scratch.runs);
    if (!splitIntoRuns(scratch.lhs, depths.size, runs))
      return false;
    forEachGroup<Rhs, digitPanels>(
        depths, [&]<size_t Count>(const Group &group) {
          streamDigits<Run, Count>(runs, rhs, depths, group);
        });
    return true;
  }

  /// Calls `body.operator()<count>(group)` until all panels from `first` are
  /// taken. Each member of a group has a run of panels to itself, so that it
  /// reads on through memory, and its prefetches serve its next panel.
  template <typename Rhs, size_t Count, typename Body>
  void forEachGroup(Interval depths, Body body, size_t first = 0) {
    size_t gap = (panelCount - first) / Count;
    for (size_t panel = first; panel < first + gap; ++panel)
      body.template operator()<Count>(
          {fetchPanels<Rhs>(panel, depths, Count, gap), Count, columnOf(panel),
           gap, sumsOf(panel)});
    if constexpr (Count > 1)
      forEachGroup<Rhs, Count / 2>(depths, body, first + gap * Count);
  }

  /// Finds a stretch of `count` panels that lie `gap` apart, packing it now if
  /// need be, and brings their factors up to date.
  template <typename Rhs>
  Panels fetchPanels(size_t first, Interval depths, size_t count = 1,
                     size_t gap = 1) {
    if (isPacked()) {
      size_t rowBytes = product.rhsLayout.rowBytes;
      for (size_t i = 0; i < count; ++i)
        prefetch(factorsOf(first + i * gap), 0);
      return {rhs.data + columnOf(first) * rowBytes +
                  packedBytes<Rhs>(depths.begin) * width,
              gap * width * rowBytes};
    }

    constexpr size_t stride = sizeof(Scratch::codes) / maxStreamPanels;
    for (size_t i = 0; i < count; ++i) {
      Floats found = packPanel<Rhs>(rhs, columnOf(first + i * gap), depths,
                                    scratch.codes + i * stride);
      Floats &factors = scratch.factors[first + i * gap];
      factors = depths.begin == 0 ? found : (found == found ? factors : found);
    }
    return {scratch.codes, stride};
  }

  /// Where a panel's codes lie, from `offset` bytes into each of its rows.
  Lookahead locate(size_t panel, size_t offset, size_t bytes) const {
    size_t rowBytes =
        isPacked() ? product.rhsLayout.rowBytes : rhs.depth * bytes;
    const std::byte *start = rhs.data + columnOf(panel) * rowBytes;
    if (isPacked())
      return {start + min(offset, rowBytes) * width};
    return {start + min(offset, rowBytes), rowBytes, cacheLine};
  }

  bool isPacked() const { return product.rhsLayout.rowBytes != 0; }
  size_t columnOf(size_t panel) const { return columns.begin + panel * width; }
  const void *factorsOf(size_t panel) const {
    if (!isPacked())
      return scratch.factors + panel;
    return rhs.data + product.rhsLayout.factorsOffset +
           columnOf(panel) * sizeof(float);
  }
  Floats *sumsOf(size_t panel) { return scratch.sums + panel * rows.size; }
  void clearSums() {
    std::memset(scratch.sums, 0, panelCount * rows.size * sizeof(Floats));
  }

  const Product product;
  const Operand &lhs, &rhs;
  const Interval rows, columns;
  const size_t panelCount;
  Scratch &scratch;
  float appliedGain = 1;
};

void multiply(const Product &product, Interval rows, Interval columns,
              std::byte *scratch) {
  Block block(product, rows, columns, *reinterpret_cast<Scratch *>(scratch));
  withRhsFormat(product.rhs, [&]<typename F> { block.accumulate<F>(); });
  withFormat(product.resultFormat, [&]<typename F> {
    if constexpr (requires { &F::encode; })
      storeRows<F, maxPanels>(product, rows, columns, block.getSums());
  });
}

void pack(const Operand &matrix, Interval rows, PackedLayout layout,
          std::byte *packed) {
  withRhsFormat(matrix, [&]<typename F> {
    for (size_t row = rows.begin; row < rows.begin + rows.size; row += width)
      store(packed + layout.factorsOffset + row * sizeof(float),
            packPanel<F>(matrix, row, {0, matrix.depth},
                         packed + row * layout.rowBytes));
  });
}

} // namespace

extern const Kernels kernels{.rowGranule = tileRows,
                             .columnGranule = 2 * width,
                             .maxRows = maxRows,
                             .maxColumns = maxColumns,
                             .scratchBytes = sizeof(Scratch),
                             .multiply = multiply,
                             .pack = pack};

} // namespace fp8::rt::gemm::FP8_GEMM_VARIANT
