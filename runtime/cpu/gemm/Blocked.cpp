//===- Blocked.cpp - Checks products and shares them among threads --------===//

#include "cpu/gemm/Blocked.h"
#include "cpu/Team.h"

#include <algorithm>

namespace fp8::rt::gemm {
namespace {

struct Element {
  Format format;
  size_t bytes;
};

Element elementOf(fb::DType dtype, const char *role) {
  switch (dtype) {
  case fb::DType::F32:
    return {Format::F32, 4};
  case fb::DType::F16:
    return {Format::F16, 2};
  case fb::DType::BF16:
    return {Format::BF16, 2};
  case fb::DType::E4M3:
    return {Format::E4M3, 1};
  case fb::DType::E5M2:
    return {Format::E5M2, 1};
  case fb::DType::E4M3FNUZ:
    return {Format::E4M3FNUZ, 1};
  case fb::DType::E5M2FNUZ:
    return {Format::E5M2FNUZ, 1};
  default:
    throw Error("the CPU's matmul does not support {} as its {}",
                fb::EnumNameDType(dtype), role);
  }
}

constexpr auto packingTile = static_cast<size_t>(fb::Packing::Tile);
static_assert(static_cast<size_t>(fb::Packing::RowBytes) == sizeof(float));

PackedLayout packedLayout(Element element, size_t rows, size_t depth) {
  size_t rowBytes = roundUp(depth, packingTile) * element.bytes;
  return {rowBytes, roundUp(rows, packingTile) * rowBytes};
}

/// One operand of a batch of products.
class BatchedOperand {
public:
  BatchedOperand(const fb::Matrix &matrix, size_t rows, size_t depth,
                 const char *side)
      : element(elementOf(matrix.dtype(), side)), rows(rows), depth(depth),
        scalesRows(matrix.block_rows() == 1),
        bytes(rows * depth * element.bytes) {
    if (matrix.zero_points())
      throw Error("the CPU's matmul does not support zero points on its {}",
                  side);
    if (matrix.scales() && matrix.scale_dtype() != fb::DType::F32)
      throw Error("the CPU's matmul does not support {} scales on its {}",
                  fb::EnumNameDType(matrix.scale_dtype()), side);
    if (matrix.block_rows() > 1 || matrix.block_depth() != 0)
      throw Error("the CPU's matmul does not support scale blocks of {} x {} "
                  "on its {}",
                  matrix.block_rows(), matrix.block_depth(), side);
    if (matrix.packed()) {
      layout = packedLayout(element, rows, depth);
      bytes = layout.factorsOffset + roundUp(rows, packingTile) * sizeof(float);
    }
  }

  Operand at(size_t index, const void *data, const void *scales) const {
    static constexpr float one = 1;
    const auto *start = static_cast<const std::byte *>(data) + index * bytes;
    if (!scales)
      return {element.format, rows, depth, start, &one, 0};
    const float *first =
        static_cast<const float *>(scales) + index * (scalesRows ? rows : 1);
    return {element.format, rows, depth, start, first, scalesRows ? 1U : 0U};
  }

  PackedLayout getLayout() const { return layout; }

private:
  Element element;
  size_t rows, depth;
  bool scalesRows;
  size_t bytes;
  PackedLayout layout{};
};

/// An extent, cut into nearly equal parts of whole granules.
struct Split {
  Split(size_t extent, size_t granule, size_t maxPart)
      : extent(extent), granule(granule), parts(divideUp(extent, maxPart)) {}

  size_t granules() const { return divideUp(extent, granule); }
  /// The size of a part, or 0 if there cannot be more of them.
  size_t divisibleSize() const {
    return parts < granules() ? extent / parts : 0;
  }
  Interval operator[](size_t part) const {
    auto start = [&](size_t i) {
      return std::min(extent, i * granules() / parts * granule);
    };
    return {start(part), start(part + 1) - start(part)};
  }

  size_t extent, granule, parts;
};

class BlockedPlan final : public MatmulPlan {
public:
  BlockedPlan(const fb::Matmul &matmul, const Kernels &kernels,
              std::shared_ptr<const Team> sharedTeam)
      : kernels(kernels), team(std::move(sharedTeam)),
        lhs(*matmul.lhs(), matmul.m(), matmul.k(), "left operand"),
        rhs(*matmul.rhs(), matmul.n(), matmul.k(), "right operand"),
        result(elementOf(matmul.result_dtype(), "result")),
        batch(matmul.batch()),
        rows(matmul.m(), kernels.rowGranule, kernels.maxRows),
        columns(matmul.n(), kernels.columnGranule, kernels.maxColumns) {
    if (batch == 0 || matmul.m() == 0 || matmul.n() == 0 || matmul.k() == 0)
      throw Error("a matmul has an empty extent: batch {}, m {}, n {}, k {}",
                  batch, matmul.m(), matmul.n(), matmul.k());
    if (matmul.lhs()->packed())
      throw Error("the CPU's matmul does not support a packed left operand");
    if (result.bytes == 1)
      throw Error("the CPU's matmul does not support {} as its result",
                  fb::EnumNameDType(matmul.result_dtype()));

    // A cycle does about 16 multiplications; a weight's decoding costs 3 more.
    threads = team->threadsFor(batch * (matmul.m() + 3) * matmul.n() *
                               matmul.k() / 16);
    balance();
  }

  void run(const MatmulArgs &args) override {
    size_t resultBytes = rows.extent * columns.extent * result.bytes;
    team->forEach(blockCount(), threads, [&](size_t block, std::byte *scratch) {
      size_t index = block / (rows.parts * columns.parts);
      Product product{lhs.at(index, args.lhs, args.lhsScales),
                      rhs.at(index, args.rhs, args.rhsScales),
                      rhs.getLayout(),
                      result.format,
                      static_cast<const std::byte *>(args.bias),
                      static_cast<std::byte *>(args.result) +
                          index * resultBytes};
      kernels.multiply(product, rows[block % rows.parts],
                       columns[block / rows.parts % columns.parts], scratch);
    });
  }

private:
  size_t blockCount() const { return batch * rows.parts * columns.parts; }

  /// Each block decodes its operands anew, so blocks are as large and as square
  /// as leaves no thread idle for long.
  void balance() {
    constexpr size_t manyRounds = 8;
    while (blockCount() % threads != 0 && blockCount() < manyRounds * threads) {
      Split &longer =
          rows.divisibleSize() > columns.divisibleSize() ? rows : columns;
      if (longer.divisibleSize() == 0)
        return;
      ++longer.parts;
    }
  }

  const Kernels &kernels;
  std::shared_ptr<const Team> team;
  BatchedOperand lhs, rhs;
  Element result;
  size_t batch;
  Split rows, columns;
  unsigned threads;
};

class BlockedGemm final : public Gemm {
public:
  BlockedGemm(const Kernels &kernels, unsigned threads)
      : kernels(kernels), team(std::make_shared<Team>(threads)) {
    team->reserve(kernels.scratchBytes);
  }

  std::unique_ptr<MatmulPlan> plan(const fb::Matmul &matmul) override {
    return std::make_unique<BlockedPlan>(matmul, kernels, team);
  }

  void pack(const fb::PackMatrix &pack, const void *from, void *to) override {
    Element element = elementOf(pack.dtype(), "packed operand");
    Operand matrix{element.format, pack.rows(), pack.depth(),
                   static_cast<const std::byte *>(from)};
    PackedLayout layout = packedLayout(element, matrix.rows, matrix.depth);
    size_t granule = kernels.columnGranule;
    Split rows(matrix.rows, granule, granule);

    // A cycle moves about 8 bytes.
    team->forEach(rows.parts, team->threadsFor(layout.factorsOffset / 8),
                  [&](size_t part, std::byte *) {
                    kernels.pack(matrix, rows[part], layout,
                                 static_cast<std::byte *>(to));
                  });
  }

private:
  const Kernels &kernels;
  std::shared_ptr<Team> team;
};

} // namespace

std::unique_ptr<Gemm> createBlockedGemm(const Kernels &kernels,
                                        unsigned threads) {
  return std::make_unique<BlockedGemm>(kernels, threads);
}

} // namespace fp8::rt::gemm
