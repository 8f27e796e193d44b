//===- ChooseArrangement.cpp - Picks a mesh for a number of ranks ---------===//
//
// A formula puts the arrangements in order. The first few are then compiled up
// to their schedules, whose memory is exact, and the best forecast wins.
//
//===----------------------------------------------------------------------===//

#include "Cost/Arrangements.h"
#include "Cost/Forecast.h"
#include "Cost/Lifetimes.h"
#include "Pipelines/RunStages.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::fp8 {
namespace {

/// The search ends with this many that fit; or with one, once it has scheduled
/// this many ops. Neither depends on the machine that compiles.
constexpr size_t kEnoughFits = 12, kEnoughOps = 50'000;
constexpr size_t kMostMisses = 12;

struct Trial {
  double time;
  int64_t peakBytes = 0;
  size_t ops = 0;
};

CompileOptions apply(CompileOptions options, const Arrangement &arrangement) {
  options.mesh = llvm::formatv("pp={0},dp={1},tp={2}", arrangement.pp,
                               arrangement.dp, arrangement.tp);
  options.microbatches = arrangement.microbatches;
  options.training.recompute = arrangement.recompute;
  return options;
}

FailureOr<Trial> tryOut(ModuleOp source, const CompileOptions &options,
                        const Machine &machine) {
  OwningOpRef<ModuleOp> module = source.clone();
  if (failed(runStages(*module, options, Stage::Schedule)))
    return failure();
  Trial trial{forecastCall(*module, machine).time +
              forecastCall(*module, machine, "backward").time};
  for (auto func : module->getOps<func::FuncOp>())
    if (!func->hasAttr(attr::kPrepare)) {
      trial.peakBytes = std::max(trial.peakBytes, getPeakBytes(func));
      trial.ops += func.front().getOperations().size();
    }
  return trial;
}

} // namespace

FailureOr<CompileOptions> chooseArrangement(ModuleOp module,
                                            const CompileOptions &options) {
  Location nowhere = UnknownLoc::get(module.getContext());
  if (Mesh::of(module).getNumRanks() > 1 ||
      llvm::any_of(module.getOps<func::FuncOp>(), isLocal))
    return emitError(nowhere,
                     "the input has a mesh already, so --ranks cannot apply");
  FailureOr<Target> target = findTarget(module, options);
  OwningOpRef<ModuleOp> raised = module.clone();
  if (failed(target) || failed(runStages(*raised, options, Stage::Raise)))
    return failure();
  const Machine &machine = Machine::of(*target);
  int64_t limit = options.memory ? options.memory : machine.memoryBytes;

  ArrangementNeeds needs{options.ranks, options.training.trains(), options.fsdp,
                         options.sequenceParallel};
  if (options.microbatches > 1 || options.training.backward)
    needs.microbatches = options.microbatches;
  if (!options.training.recompute.empty())
    needs.recompute = options.training.recompute;
  std::vector<Arrangement> all = listArrangements(*raised, machine, needs);
  if (all.empty())
    return emitError(nowhere) << "--microbatches " << options.microbatches
                              << " does not divide the batch";

  std::optional<std::pair<double, CompileOptions>> best;
  std::optional<std::pair<int64_t, CompileOptions>> leanest;
  size_t fits = 0, misses = 0, ops = 0;
  // How many bytes the formula takes for the limit; each miss corrects it.
  auto room = static_cast<double>(limit);
  while (!all.empty() && misses < kMostMisses && fits < kEnoughFits &&
         !(best && ops > kEnoughOps)) {
    auto next = llvm::find_if(
        all, [&](const Arrangement &each) { return each.bytes <= room; });
    if (next == all.end())
      next = llvm::min_element(
          all, [](const auto &a, const auto &b) { return a.bytes < b.bytes; });
    Arrangement arrangement = *next;
    all.erase(next);

    // A model may refuse some arrangements, such as all with microbatches.
    ScopedDiagnosticHandler silence(module.getContext(), [](Diagnostic &) {});
    CompileOptions candidate = apply(options, arrangement);
    FailureOr<Trial> trial = tryOut(*raised, candidate, machine);
    if (failed(trial)) {
      if (!needs.microbatches && arrangement.microbatches > 1)
        llvm::erase_if(all, [](const auto &x) { return x.microbatches > 1; });
      ++misses;
      continue;
    }
    ops += trial->ops;
    if (trial->peakBytes > limit) {
      room = std::min(room, arrangement.bytes * static_cast<double>(limit) /
                                static_cast<double>(trial->peakBytes));
      if (!leanest || trial->peakBytes < leanest->first)
        leanest = {trial->peakBytes, candidate};
      ++misses;
      continue;
    }
    ++fits;
    if (!best || trial->time < best->first)
      best = {trial->time, candidate};
  }
  if (best)
    return best->second;
  if (leanest)
    return emitError(nowhere)
           << "found no way to fit " << limit << " bytes a rank on "
           << options.ranks << " ranks. The least was " << leanest->first
           << ", with " << describeArrangement(leanest->second);
  // None compiles, and compiling one aloud says why.
  return apply(options, listArrangements(*raised, machine, needs).front());
}

std::string describeArrangement(const CompileOptions &options) {
  std::string flags = "--mesh " + options.mesh;
  if (options.microbatches > 1)
    flags += " --microbatches " + std::to_string(options.microbatches);
  if (!options.training.recompute.empty())
    flags += " --recompute '" + options.training.recompute + "'";
  return flags;
}

} // namespace mlir::fp8
