//===- Blocked.cpp - Checks products and shares them among threads --------===//

#include "cpu/gemm/Blocked.h"
#include "cpu/Team.h"
#include "cpu/gemm/Operands.h"

#include <algorithm>

namespace fp8::rt::gemm {
namespace {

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
        lhs(*matmul.lhs(), matmul.m(), matmul.k(), Side::Left),
        rhs(*matmul.rhs(), matmul.n(), matmul.k(), Side::Right),
        result(floatOf(matmul.result_dtype(), "result")), batch(matmul.batch()),
        rows(matmul.m(), kernels.rowGranule, kernels.maxRows),
        columns(matmul.n(), kernels.columnGranule, kernels.maxColumns) {
    if (batch == 0 || matmul.m() == 0 || matmul.n() == 0 || matmul.k() == 0)
      throw Error("a matmul has an empty extent: batch {}, m {}, n {}, k {}",
                  batch, matmul.m(), matmul.n(), matmul.k());
    if (result.bits == 8)
      throw Error("the CPU's matmul does not support {} as its result",
                  fb::EnumNameDType(matmul.result_dtype()));

    // A cycle does about 16 multiplications; a weight's decoding costs 3 more.
    threads = team->threadsFor(batch * (matmul.m() + 3) * matmul.n() *
                               matmul.k() / 16);
    balance();
  }

  void run(const MatmulArgs &args) override {
    size_t resultBytes = rows.extent * columns.extent * result.bits / 8;
    team->forEach(blockCount(), threads, [&](size_t block, std::byte *scratch) {
      size_t index = block / (rows.parts * columns.parts);
      Product product{
          lhs.at(index, args.lhs, args.lhsScales),
          rhs.at(index, args.rhs, args.rhsScales, args.rhsZeroPoints),
          rhs.getLayout(),
          result.format,
          static_cast<const std::byte *>(args.bias),
          static_cast<std::byte *>(args.result) + index * resultBytes};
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
    Element element = floatOrIntegerOf(pack.dtype(), "packed operand");
    Operand matrix{element.format, element.isSigned, pack.rows(), pack.depth(),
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
