//===- Attention.cpp - Shares an attention among threads ------------------===//

#include "cpu/attention/Attention.h"

#include "cpu/Team.h"

#include <algorithm>

namespace fp8::rt {
namespace attention {
namespace {

Format formatOf(fb::DType dtype) {
  if (dtype == fb::DType::F16)
    return Format::F16;
  return dtype == fb::DType::BF16 ? Format::BF16 : Format::F32;
}

Mask maskOf(const fb::Attention &step) {
  if (!step.mask())
    return {};
  fb::DType dtype = step.mask_dtype();
  bool isBool = dtype == fb::DType::Bool;
  size_t bytes = isBool ? 1 : dtype == fb::DType::F32 ? 4 : 2;
  size_t strides[4];
  for (int dim = 3; dim >= 0; --dim) {
    size_t extent = step.mask_shape()->Get(dim);
    strides[dim] = extent == 1 ? 0 : bytes;
    bytes *= extent;
  }
  return {nullptr, isBool, formatOf(dtype), strides[0], strides[1], strides[2]};
}

Problem problemOf(const fb::Attention &step) {
  return {.queries = step.queries(),
          .keys = step.keys(),
          .keyHeads = step.key_heads(),
          .groupHeads = step.heads() / step.key_heads(),
          .depth = step.depth(),
          .valueDepth = step.value_depth(),
          .format = formatOf(step.dtype()),
          .scale = step.scale(),
          .causal = step.causal(),
          .window = step.window(),
          .mask = maskOf(step)};
}

class TiledPlan final : public AttentionPlan {
public:
  TiledPlan(const fb::Attention &step, const Kernels &kernels,
            std::shared_ptr<Team> sharedTeam)
      : kernels(kernels), team(std::move(sharedTeam)), problem(problemOf(step)),
        groups(step.batch() * problem.keyHeads),
        rows(problem.queries * problem.groupHeads) {
    team->reserve(kernels.scratchBytes(problem));
    // A cycle does about 16 multiplications; fetching a key costs 8 more rows.
    threads = team->threadsFor(groups * (rows + 8) * problem.keys *
                               (problem.depth + problem.valueDepth) / 16);
    // Each block decodes its keys anew, so blocks are as large as leaves every
    // thread a few.
    constexpr size_t blocksPerThread = 4;
    size_t wanted = divideUp(blocksPerThread * (threads - 1) + 1, groups);
    blockRows = std::min(kernels.maxRows,
                         roundUp(divideUp(rows, wanted), kernels.rowGranule));
  }

  void run(const AttentionArgs &args) override {
    problem.query = static_cast<const std::byte *>(args.query);
    problem.key = static_cast<const std::byte *>(args.key);
    problem.value = static_cast<const std::byte *>(args.value);
    problem.mask.data = static_cast<const std::byte *>(args.mask);
    problem.result = static_cast<std::byte *>(args.result);
    problem.position =
        args.position ? *static_cast<const int64_t *>(args.position) : 0;

    size_t blocks = divideUp(rows, blockRows);
    team->forEach(groups * blocks, threads,
                  [&](size_t task, std::byte *scratch) {
                    // The last rows go first, since under causality they take
                    // longest.
                    size_t group = task % groups;
                    size_t first = (blocks - 1 - task / groups) * blockRows;
                    Block block{group / problem.keyHeads,
                                group % problem.keyHeads,
                                {first, std::min(blockRows, rows - first)}};
                    kernels.attend(problem, block, scratch);
                  });
  }

private:
  const Kernels &kernels;
  std::shared_ptr<Team> team;
  Problem problem;
  size_t groups, rows, blockRows;
  unsigned threads;
};

} // namespace
} // namespace attention

Attention::Attention(Isa isa, unsigned threads)
    : Attention(isa == Isa::Avx2 ? attention::avx2::kernels
                                 : attention::avx512::kernels,
                threads) {}

Attention::Attention(const attention::Kernels &kernels, unsigned threads)
    : kernels(kernels), team(std::make_shared<Team>(threads)) {}

std::unique_ptr<AttentionPlan> Attention::plan(const fb::Attention &step) {
  return std::make_unique<attention::TiledPlan>(step, kernels, team);
}

} // namespace fp8::rt
