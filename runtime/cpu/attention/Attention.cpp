//===- Attention.cpp - Shares an attention among threads ------------------===//

#include "cpu/attention/Attention.h"
#include "support/Error.h"

#include "cpu/Team.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace fp8::rt {
namespace attention {

/// Memory in which key and value gradients are summed.
struct Sums {
  struct alignas(GradientKernels::sumsAlignment) Line {
    std::byte bytes[GradientKernels::sumsAlignment];
  };
  std::vector<Line> lines;
};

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

void pointAt(Problem &problem, const AttentionArgs &args) {
  problem.query = static_cast<const std::byte *>(args.query);
  problem.key = static_cast<const std::byte *>(args.key);
  problem.value = static_cast<const std::byte *>(args.value);
  problem.mask.data = static_cast<const std::byte *>(args.mask);
  problem.result = static_cast<std::byte *>(args.result);
  problem.resultGradient = static_cast<const std::byte *>(args.resultGradient);
  problem.queryGradient = static_cast<std::byte *>(args.queryGradient);
  problem.keyGradient = static_cast<std::byte *>(args.keyGradient);
  problem.valueGradient = static_cast<std::byte *>(args.valueGradient);
  problem.position =
      args.position ? *static_cast<const int64_t *>(args.position) : 0;
}

Block blockOf(const Problem &problem, size_t group, Interval rows) {
  return {group / problem.keyHeads, group % problem.keyHeads, rows};
}

class Plan final : public AttentionPlan {
public:
  Plan(const fb::Attention &step, const Kernels &kernels,
       std::shared_ptr<Team> sharedTeam)
      : kernels(kernels), team(std::move(sharedTeam)), problem(problemOf(step)),
        groups(step.batch() * problem.keyHeads),
        rows(problem.queries * problem.groupHeads) {
    team->reserve(kernels.scratchBytes(problem));
    if (rows <= kernels.rowGranule && groups < manyGroups)
      partials.resize(groups * maxParts * partialBytes());
  }

  void run(const AttentionArgs &args) override {
    pointAt(problem, args);

    size_t first = visibleKeys(problem, 0).begin / stretchKeys;
    size_t end = visibleKeys(problem, problem.queries - 1).end;
    Interval stretches{first, divideUp(end, stretchKeys) - first};
    // A cycle does about 16 multiplications; fetching a key costs 16 more rows.
    unsigned threads =
        team->threadsFor(groups * (rows + 16) * (end - first * stretchKeys) *
                         (problem.depth + problem.valueDepth) / 16);
    if (!partials.empty() && stretches.size > 1)
      shareKeys(stretches, threads);
    else
      shareRows(threads);
  }

private:
  /// Fewer groups than this, of a few rows each, might leave threads idle.
  static constexpr size_t manyGroups = 64;
  static constexpr size_t maxParts = 8;

  void shareRows(unsigned threads) {
    // Each block decodes its keys anew, so blocks are as large as leaves every
    // thread a few.
    constexpr size_t blocksPerThread = 4;
    size_t wanted = divideUp(blocksPerThread * (threads - 1) + 1, groups);
    size_t size = std::min(kernels.maxRows,
                           roundUp(divideUp(rows, wanted), kernels.rowGranule));
    size_t blocks = divideUp(rows, size);
    auto attend = [&](size_t task, std::byte *scratch) {
      // The last rows go first, since under causality they take longest.
      size_t first = (blocks - 1 - task / groups) * size;
      Interval own{first, std::min(size, rows - first)};
      kernels.attend(problem, blockOf(problem, task % groups, own), scratch);
    };
    team->forEach(groups * blocks, threads, attend);
  }

  /// The parts decide the order of the sums, so they ignore the threads.
  void shareKeys(Interval stretches, unsigned threads) {
    size_t parts = std::min(stretches.size, maxParts);
    auto firstKey = [&](size_t part) {
      return (stretches.begin + stretches.size * part / parts) * stretchKeys;
    };
    auto partial = [&](size_t group, size_t part) {
      return &partials[(group * parts + part) * partialBytes()];
    };
    auto attend = [&](size_t task, std::byte *scratch) {
      size_t group = task / parts, part = task % parts;
      kernels.attendPart(problem, blockOf(problem, group, {0, rows}),
                         {firstKey(part), firstKey(part + 1)},
                         partial(group, part), scratch);
    };
    auto join = [&](size_t group, std::byte *scratch) {
      kernels.join(problem, blockOf(problem, group, {0, rows}),
                   partial(group, 0), parts, scratch);
    };
    team->forEach(groups * parts, threads, attend);
    // A cycle joins about 4 bytes.
    team->forEach(groups, team->threadsFor(groups * parts * partialBytes() / 4),
                  join);
  }

  size_t partialBytes() const { return rows * kernels.partialBytes(problem); }

  const Kernels &kernels;
  std::shared_ptr<Team> team;
  Problem problem;
  size_t groups, rows;
  /// Empty unless the keys may be shared out.
  std::vector<std::byte> partials;
};

/// A group's blocks are dealt in turn into parts, each with sums of its own.
/// The parts decide the order of the additions, so they depend on nothing but
/// the rows of a group. Groups go in waves, which bounds the sums' memory.
class GradientPlan final : public AttentionPlan {
public:
  GradientPlan(const fb::Attention &step, const GradientKernels &kernels,
               std::shared_ptr<Team> sharedTeam,
               std::shared_ptr<Sums> sharedSums)
      : kernels(kernels), team(std::move(sharedTeam)),
        sums(std::move(sharedSums)), problem(problemOf(step)),
        groups(step.batch() * problem.keyHeads),
        rows(problem.queries * problem.groupHeads),
        parts(std::clamp<size_t>(rows / leastPartRows, 1, maxParts)),
        sumsBytes(kernels.sumsBytes(problem)),
        // A cycle does about 16 multiplications, and there are five products.
        threads(team->threadsFor(groups * rows * problem.keys *
                                 (problem.depth + problem.valueDepth) / 8)),
        waveGroups(
            std::min(groups, divideUp(tasksPerThread * threads, parts))) {
    team->reserve(kernels.scratchBytes(problem));
    size_t lines =
        checkedProduct({waveGroups, parts, sumsBytes}) / sizeof(Sums::Line);
    sums->lines.resize(std::max(sums->lines.size(), lines));
  }

  void run(const AttentionArgs &args) override {
    pointAt(problem, args);
    for (size_t first = 0; first < groups; first += waveGroups)
      runWave({first, std::min(waveGroups, groups - first)});
  }

private:
  static constexpr size_t blockRows = GradientKernels::blockRows;
  /// With fewer, zeroing and joining a part's sums would show in the time.
  static constexpr size_t leastPartRows = 4 * blockRows;
  static constexpr size_t maxParts = 16, tasksPerThread = 2;

  void runWave(Interval wave) {
    auto *memory = reinterpret_cast<std::byte *>(sums->lines.data());
    auto addPart = [&](size_t task, std::byte *scratch) {
      size_t group = wave.begin + task / parts;
      std::byte *own = memory + task * sumsBytes;
      std::memset(own, 0, sumsBytes);
      for (size_t row = task % parts * blockRows; row < rows;
           row += parts * blockRows)
        kernels.addBlock(
            problem,
            blockOf(problem, group, {row, std::min(blockRows, rows - row)}),
            own, scratch);
    };
    size_t stretches = divideUp(problem.keys, stretchKeys);
    auto join = [&](size_t task, std::byte *) {
      size_t group = task / stretches;
      kernels.join(problem, blockOf(problem, wave.begin + group, {0, rows}),
                   task % stretches * stretchKeys,
                   memory + group * parts * sumsBytes, parts);
    };
    team->forEach(wave.size * parts, threads, addPart);
    team->forEach(wave.size * stretches, threads, join);
  }

  const GradientKernels &kernels;
  std::shared_ptr<Team> team;
  std::shared_ptr<Sums> sums;
  Problem problem;
  size_t groups, rows, parts, sumsBytes;
  unsigned threads;
  size_t waveGroups;
};

} // namespace

Keys visibleKeys(const Problem &problem, size_t query) {
  if (!problem.causal)
    return {0, problem.keys};
  // Positions and windows may take all of their 64 bits.
  __int128 end = __int128(problem.position) + query + 1;
  auto clamp = [&](__int128 key) {
    return size_t(std::clamp<__int128>(key, 0, problem.keys));
  };
  return {problem.window ? clamp(end - problem.window) : 0, clamp(end)};
}

} // namespace attention

Attention::Attention(Isa isa, unsigned threads)
    : Attention(isa == Isa::Avx2 ? attention::avx2::kernels
                                 : attention::avx512::kernels,
                threads) {}

Attention::Attention(const attention::Kernels &kernels, unsigned threads)
    : kernels(kernels), team(std::make_shared<Team>(threads)),
      sums(std::make_shared<attention::Sums>()) {}

std::unique_ptr<AttentionPlan> Attention::plan(const fb::Attention &step) {
  if (step.log_sums())
    throw Error("only a GPU's attention gives log sums");
  return std::make_unique<attention::Plan>(step, kernels, team);
}

std::unique_ptr<AttentionPlan>
Attention::planGradient(const fb::Attention &step) {
  return std::make_unique<attention::GradientPlan>(step, kernels.gradient, team,
                                                   sums);
}

} // namespace fp8::rt
