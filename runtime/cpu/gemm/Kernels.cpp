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
#include "cpu/gemm/Pack.h"
#include "cpu/gemm/Tile.h"

namespace fp8::rt::gemm::FP8_GEMM_VARIANT {
namespace {

constexpr size_t maxRows = 264;
constexpr size_t maxColumns = 512;
constexpr size_t maxPanels = maxColumns / width;

/// A decoded panel and two tiles' rows share a 32 KB L1.
constexpr size_t stretchCells = FP8_GEMM_REGISTER_BYTES == 32 ? 192 : 128;

constexpr size_t maxStreamRows = 6;
constexpr size_t maxStreamPanels = 4;
constexpr size_t streamDepth = 4096;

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

struct Scratch {
  alignas(cacheLine) Cell lhs[maxRows * strideFor(stretchCells)];
  /// One stretch of an rhs that did not arrive packed.
  std::byte codes[maxStreamPanels * stretchCells * sizeof(Floats)];
  Floats panel[stretchCells];
  Floats factors[maxPanels];
  /// Indexed by panel, then by row.
  Floats sums[maxPanels * maxRows];
};
static_assert(maxStreamRows * strideFor(streamDepth) * sizeof(Cell) <=
              sizeof(Scratch::lhs));
static_assert(maxRows % tileRows == 0);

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
    if (lhs.rows <= maxStreamRows)
      return withConstant<maxStreamRows>(
          rows.size, [&]<size_t Rows> { stream<Rhs, Rows>(); });
#if FP8_GEMM_BF16_DOT
    auto fitsBf16 = [](Format format) {
      return format != Format::F32 && format != Format::F16;
    };
    if (fitsBf16(lhs.format) && fitsBf16(rhs.format))
      return multiply<Rhs, Bf16Dot>();
#endif
    multiply<Rhs, Fma>();
  }

  /// Scales, biases, rounds and stores the sums.
  template <typename Result>
  void finish() {
    using Codes = typename Result::Codes;
    constexpr size_t bytes = elementBytes<Result>;
    constexpr size_t rowsAhead = 2;

    Floats scales[maxPanels], biases[maxPanels];
    for (size_t panel = 0; panel < panelCount; ++panel) {
      size_t first = columnOf(panel), count = rhs.rows - first;
      scales[panel] = rhs.scaleStride ? loadUpTo<Floats>(rhs.scales + first,
                                                         count * sizeof(float))
                                      : Floats(*rhs.scales);
      biases[panel] = product.bias
                          ? Result::decode(loadUpTo<Codes>(
                                product.bias + first * bytes, count * bytes))
                          : Floats(-0.0F);
    }

    for (size_t row = 0; row < rows.size; ++row) {
      float lhsScale = lhs.scales[(rows.begin + row) * lhs.scaleStride];
      std::byte *line = product.result + (rows.begin + row) * rhs.rows * bytes;
      for (size_t panel = 0; panel < panelCount; ++panel) {
        prefetch(sumsOf(panel) + row, 2 * sizeof(Floats));
        Floats values = __builtin_elementwise_fma(
            sumsOf(panel)[row] * load<Floats>(factorsOf(panel)),
            lhsScale * scales[panel], biases[panel]);
        size_t first = columnOf(panel);
        if (row + rowsAhead < rows.size)
          prefetch(line, (rowsAhead * rhs.rows + first) * bytes);
        storeUpTo(line + first * bytes, Result::encode(values),
                  (rhs.rows - first) * bytes);
      }
    }
  }

private:
  template <typename Rhs, typename Arithmetic>
  void multiply() {
    constexpr size_t stretch = stretchCells * Arithmetic::cellDepth;
    constexpr size_t stride = strideFor(stretchCells);
    // Tiles are of nearly equal height, since a low one would wait on its sums.
    size_t tileCount = divideUp(rows.size, tileRows);
    size_t lowHeight = rows.size / tileCount, highTiles = rows.size % tileCount;

    for (size_t begin = 0; begin < lhs.depth; begin += stretch) {
      Interval depths{begin, min(stretch, lhs.depth - begin)};
      size_t cells = divideUp(depths.size, Arithmetic::cellDepth);
      decodeLhs<Arithmetic>(depths, stride);

      for (size_t panel = 0; panel < panelCount; ++panel) {
        decodePanel<Rhs, Arithmetic>(fetchPanels<Rhs>(panel, depths).codes,
                                     divideUp(depths.size, 2), scratch.panel);
        size_t nextPanel = (panel + 1) % panelCount;
        size_t nextBegin = nextPanel == 0 ? begin + stretch : begin;

        for (size_t tile = 0, row = 0; tile < tileCount; ++tile) {
          size_t height = lowHeight + (tile < highTiles ? 1 : 0);
          const Cell *cellRows = scratch.lhs + row * stride;
          // The first tiles fetch the next panel, the others the next rows.
          Lookahead lookahead =
              tile < elementBytes<Rhs>
                  ? locate(nextPanel,
                           nextBegin * elementBytes<Rhs> + tile * stretch,
                           elementBytes<Rhs>)
                  : Lookahead{cellRows + height * stride};
          withConstant<tileRows>(height, [&]<size_t Rows> {
            multiplyTile<Arithmetic, Rows, stride>(cellRows, scratch.panel,
                                                   cells, lookahead, begin > 0,
                                                   sumsOf(panel) + row);
          });
          row += height;
        }
      }
    }
  }

  template <typename Rhs, size_t Rows>
  void stream() {
    constexpr size_t group = streamPanels(Rows);
    constexpr size_t stride = strideFor(streamDepth);
    size_t stretch = isPacked()
                         ? streamDepth
                         : sizeof(Scratch::panel) / width / elementBytes<Rhs>;

    for (size_t begin = 0; begin < lhs.depth; begin += stretch) {
      Interval depths{begin, min(stretch, lhs.depth - begin)};
      decodeLhs<Fma>(depths, stride);

      size_t panel = 0;
      // Each member of a group has a run of panels to itself, so that it reads
      // on through memory, and its prefetches serve its next panel.
      auto takeGroupsOf = [&]<size_t Count> {
        size_t run = (panelCount - panel) / Count;
        for (size_t first = panel; first < panel + run; ++first)
          streamTile<Rhs, Rows, Count, stride>(
              scratch.lhs, fetchPanels<Rhs>(first, depths, Count, run),
              divideUp(depths.size, 2), begin > 0, sumsOf(first), run * Rows);
        panel += run * Count;
      };
      takeGroupsOf.template operator()<group>();
      takeGroupsOf.template operator()<min(group, 2)>();
      takeGroupsOf.template operator()<1>();
    }
  }

  /// Fills `scratch.lhs`, padding each row with zeros to a whole vector.
  template <typename Arithmetic>
  [[gnu::noinline]] void decodeLhs(Interval depths, size_t stride) {
    withFormat(lhs.format, [&]<typename Lhs> {
      constexpr size_t bytes = elementBytes<Lhs>;
      constexpr size_t rowsAhead = 8;
      size_t rowBytes = lhs.depth * bytes;
      const std::byte *from =
          lhs.data + rows.begin * rowBytes + depths.begin * bytes;
      for (size_t row = 0; row < rows.size; ++row)
#pragma nounroll
        for (size_t at = 0; at < depths.size; at += width) {
          const std::byte *source = from + row * rowBytes + at * bytes;
          prefetch(source, rowsAhead * rowBytes);
          auto codes =
              loadUpTo<typename Lhs::Codes>(source, (depths.size - at) * bytes);
          Arithmetic::storeRow(scratch.lhs + row * stride +
                                   at / Arithmetic::cellDepth,
                               Lhs::decode(codes));
        }
    });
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
                  depths.begin * width * elementBytes<Rhs>,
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

  const Product product;
  const Operand &lhs, &rhs;
  const Interval rows, columns;
  const size_t panelCount;
  Scratch &scratch;
};

void multiply(const Product &product, Interval rows, Interval columns,
              std::byte *scratch) {
  Block block(product, rows, columns, *reinterpret_cast<Scratch *>(scratch));
  withFormat(product.rhs.format, [&]<typename F> { block.accumulate<F>(); });
  withFormat(product.resultFormat, [&]<typename F> {
    if constexpr (requires { &F::encode; })
      block.finish<F>();
  });
}

void pack(const Operand &matrix, Interval rows, PackedLayout layout,
          std::byte *packed) {
  withFormat(matrix.format, [&]<typename F> {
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
