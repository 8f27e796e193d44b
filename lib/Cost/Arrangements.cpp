//===- Arrangements.cpp - Ways to put a model on some ranks ---------------===//
//
// There are too many to compile each. So they are sorted by a formula over a
// few totals of the forward pass, which assumes Megatron's plan and even
// shards.
//
//===----------------------------------------------------------------------===//

#include "Cost/Arrangements.h"
#include "Cost/Stopwatch.h"

namespace mlir::fp8 {
namespace {

/// Of the forward pass, for the whole batch.
struct Totals {
  int64_t batch = 1, layers = 0;
  double productTime = 0, weights = 0;
  /// Bytes of all layers' inputs and results, and of the narrowest input.
  double activations = 0, stream = INFINITY;
  /// Distinct inputs of layers. Every other one costs a sum over tp.
  double inputs = 0;
  /// tp leaves ranks idle beyond this many key heads.
  int64_t heads = Mesh::kMaxRanks;
  /// Globs of the numbered modules, and how many those are.
  std::string blockGlobs;
  double blocks = 0;
};

void findBlocks(func::FuncOp func, Totals &totals) {
  SetVector<StringRef> lists, blocks;
  for (auto layer : func.getOps<ProductOpInterface>())
    for (StringRef path : getAncestors(findPath(layer).value_or(""))) {
      auto [list, number] = path.rsplit('.');
      if (!number.empty() && llvm::all_of(number, llvm::isDigit)) {
        lists.insert(list);
        blocks.insert(path);
        break;
      }
    }
  totals.blocks = static_cast<double>(blocks.size());
  if (!lists.empty())
    totals.blockGlobs = llvm::join(lists, ".*,") + ".*";
}

Totals addUp(func::FuncOp func, const Machine &machine) {
  Totals totals;
  for (const Port &port : getPorts(func)) {
    if (port.isData() && port.type.getRank() > 0)
      totals.batch = std::max(totals.batch, port.type.getDimSize(0));
    if (port.isWeight)
      totals.weights += static_cast<double>(port.type.getNumElements());
  }
  DenseSet<Value> inputs;
  for (Operation &op : func.front()) {
    if (auto attention = dyn_cast<AttentionOp>(op)) {
      totals.productTime += countFlops(&op) / machine.halfFlops;
      totals.heads = std::min(
          totals.heads, getShape(attention.getKey())[AttentionOp::kHeads]);
    }
    if (auto layer = dyn_cast<ProductOpInterface>(op)) {
      ++totals.layers;
      totals.productTime += countFlops(&op) / machine.float8Flops;
      totals.activations += countBytes(op.getResults());
      totals.stream = std::min(totals.stream, countBytes(layer.getLhs()));
      if (inputs.insert(layer.getLhs()).second)
        totals.activations += countBytes(layer.getLhs());
    }
  }
  if (inputs.empty())
    totals.stream = 0;
  totals.inputs = static_cast<double>(inputs.size());
  findBlocks(func, totals);
  return totals;
}

void guess(Arrangement &each, const Totals &totals, const Machine &machine,
           const ArrangementNeeds &needs) {
  // Activations pass through memory about this often in each pass, and a layer
  // takes about this many launches.
  constexpr double kTrips = 3, kLaunches = 4;
  // A weight, its gradient and two moments; or its code.
  double bytesPerWeight = needs.trains ? 16 : 1;
  auto dp = static_cast<double>(each.dp), pp = static_cast<double>(each.pp),
       tp = static_cast<double>(std::min(each.tp, totals.heads)),
       count = static_cast<double>(each.microbatches);
  bool recomputes = !each.recompute.empty();
  double passes = needs.trains ? 3 + recomputes : 1;
  double weights = totals.weights / (tp * pp);
  double stream = totals.stream / (dp * count);
  double activations = totals.activations / (dp * tp * pp * count);

  // One microbatch on one stage.
  double turn =
      passes * (totals.productTime / (dp * tp * pp * count) +
                (kTrips * activations + weights) / machine.memoryRate +
                kLaunches * static_cast<double>(totals.layers) / pp *
                    machine.launchTime);
  if (each.tp > 1)
    turn += (passes - needs.trains) * totals.inputs / 2 / pp *
            machine.timeTransfer(2 * stream * (tp - 1) / tp, each.tp);
  if (each.pp > 1)
    turn += (1 + needs.trains) * machine.timeTransfer(stream, needs.ranks);
  auto timeOverReplicas = [&](double bytes) {
    return needs.trains && each.dp > 1
               ? machine.timeTransfer(bytes * (dp - 1) / dp, each.dp * each.tp)
               : 0;
  };
  if (double gathers = needs.fsdp ? timeOverReplicas(2 * weights) : 0)
    turn = machine.overlaps ? std::max(turn, gathers) : turn + gathers;

  double state =
      bytesPerWeight * weights / (needs.trains && needs.fsdp ? dp : 1);
  each.time = turn * (count + pp - 1) + timeOverReplicas(4 * weights) +
              (needs.trains ? 2 * state / machine.memoryRate : 0);

  double blocks = std::max(totals.blocks / pp, 1.0);
  double streams = stream / (needs.sequenceParallel ? tp : 1);
  double kept = !needs.trains ? 0
                : recomputes  ? streams * blocks
                              : activations / 2 + streams * blocks;
  each.bytes = state + kept * std::min(count, pp) + activations / blocks;
}

SmallVector<int64_t> getDivisors(int64_t number, int64_t most) {
  return llvm::filter_to_vector(
      llvm::seq<int64_t>(1, std::min(number, most) + 1),
      [&](int64_t divisor) { return number % divisor == 0; });
}

} // namespace

std::vector<Arrangement> listArrangements(ModuleOp module,
                                          const Machine &machine,
                                          const ArrangementNeeds &needs) {
  // Microbatches are unrolled, so each one costs time to compile.
  constexpr int64_t kMostMicrobatches = 64;
  Totals totals;
  for (auto func : module.getOps<func::FuncOp>())
    if (getEntryName(func) == "main")
      totals = addUp(func, machine);
  SmallVector<std::string> recomputes{needs.recompute.value_or("")};
  if (!needs.recompute && needs.trains && !totals.blockGlobs.empty())
    recomputes.push_back(totals.blockGlobs);

  std::vector<Arrangement> all;
  for (int64_t dp : getDivisors(needs.ranks, totals.batch))
    for (int64_t pp :
         getDivisors(needs.ranks / dp, std::max<int64_t>(totals.layers, 1))) {
      SmallVector<int64_t> counts{needs.microbatches.value_or(1)};
      if (!needs.microbatches && totals.batch % dp == 0)
        counts = getDivisors(totals.batch / dp, kMostMicrobatches);
      for (int64_t count : counts)
        for (const std::string &recompute : recomputes)
          if (count == 1 || totals.batch % (dp * count) == 0)
            guess(all.emplace_back(Arrangement{dp, needs.ranks / dp / pp, pp,
                                               count, recompute}),
                  totals, machine, needs);
    }
  llvm::stable_sort(all, [](const Arrangement &a, const Arrangement &b) {
    return a.time < b.time;
  });
  return all;
}

} // namespace mlir::fp8
