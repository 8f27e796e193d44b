//===- Forecast.cpp - Plays a call through, step by step ------------------===//
//
// One rank stands for each pipeline stage: its first, whose shards are largest.
// It has a clock for each stream. Stages meet at their sends and receives.
//
//===----------------------------------------------------------------------===//

#include "Cost/Forecast.h"
#include "Cost/Lifetimes.h"
#include "Cost/Stopwatch.h"

namespace mlir::fp8 {
namespace {

/// Spans and memory are kept to about this many points.
constexpr double kResolution = 1000;

class Player {
public:
  Player(func::FuncOp func, Stopwatch &stopwatch)
      : func(func), stopwatch(&stopwatch), next(&func.front().front()),
        live(findLiveBytes(func)), resident(getResidentBytes(func)) {}

  /// Runs up to a transfer between stages, or to the end.
  void advance() {
    while (next && !getPeer()) {
      if (isa<CollectiveOpInterface>(next))
        communicate(getReadyTime());
      else
        compute();
    }
  }

  std::optional<size_t> getPeer() const {
    if (!isa_and_nonnull<SendOp, RecvOp>(next) || !getStage(func) ||
        cast<CollectiveOpInterface>(next).getAxisAttr() != kStageAxis)
      return std::nullopt;
    return cast<IntegerAttr>(*next->getInherentAttr("peer")).getInt();
  }

  /// A collective starts after all earlier steps.
  double getReadyTime() const { return std::max(now, linkFree); }

  void communicate(double start) {
    double time = stopwatch->time(next);
    linkFree = start + time;
    result.communicationTime += time;
    result.communication.push_back(
        {start, linkFree, describeOrigin(next), getTurn(next)});
    if (!stopwatch->machine.overlaps)
      waitFor(result.communication.size());
    finishOp();
  }

  StageForecast finish(double total) {
    result.peakBytes = getPeakBytes(func);
    double grain = total / kResolution;
    coarsen(result.compute, grain);
    coarsen(result.communication, grain);
    // Each grain keeps its highest point, and then its last.
    for (auto [time, bytes] : std::exchange(result.memory, {})) {
      auto &points = result.memory;
      if (points.size() < 2 || time >= points.end()[-2].first + grain)
        points.insert(points.end(), 2, {time, bytes});
      points.end()[-2].second = std::max(points.end()[-2].second, bytes);
      points.back() = {time, bytes};
    }
    return std::move(result);
  }

  double now = 0;

private:
  void compute() {
    if (auto wait = dyn_cast<WaitOp>(next))
      waitFor(wait.getCount());
    if (double time = stopwatch->time(next)) {
      result.compute.push_back(
          {now, now + time, describeOrigin(next), getTurn(next)});
      result.computeTime += time;
      result.trafficBytes += stopwatch->countTraffic(next);
      finishOp();
      now += time;
    } else {
      finishOp();
    }
  }

  void waitFor(size_t count) {
    for (; finished < std::min(count, result.communication.size());
         ++finished) {
      const Span &span = result.communication[finished];
      result.exposedTime += std::max(0.0, span.end - std::max(now, span.start));
      now = std::max(now, span.end);
    }
  }

  void finishOp() {
    if (isStep(next))
      result.memory.emplace_back(now, resident + live[position]);
    next = next->getNextNode();
    ++position;
  }

  static void coarsen(std::vector<Span> &spans, double grain) {
    for (Span &span : std::exchange(spans, {})) {
      Span *last = spans.empty() ? nullptr : &spans.back();
      if (last && last->turn == span.turn && span.start - last->end < grain &&
          (last->name == span.name || span.end - last->start < grain))
        last->end = span.end;
      else
        spans.push_back(std::move(span));
    }
  }

  func::FuncOp func;
  Stopwatch *stopwatch;
  Operation *next;
  size_t position = 0, finished = 0;
  double linkFree = 0;
  std::vector<int64_t> live;
  int64_t resident;
  StageForecast result;
};

} // namespace

SmallVector<func::FuncOp> getStageFunctions(ModuleOp module, StringRef entry) {
  SmallVector<func::FuncOp> funcs(getStageCount(module));
  for (auto func : module.getOps<func::FuncOp>()) {
    auto stage = static_cast<size_t>(getStage(func).value_or(0));
    if (getEntryName(func) == entry && !func->hasAttr(attr::kPrepare) &&
        stage < funcs.size() &&
        (!funcs[stage] || *llvm::min_element(getRanks(func)) <
                              *llvm::min_element(getRanks(funcs[stage]))))
      funcs[stage] = func;
  }
  llvm::erase(funcs, nullptr);
  return funcs;
}

Forecast forecastCall(ModuleOp module, const Machine &machine,
                      StringRef entry) {
  Stopwatch stopwatch(module, machine);
  std::vector<Player> players;
  for (func::FuncOp func : getStageFunctions(module, entry))
    players.emplace_back(func, stopwatch).advance();

  for (bool hasMoved = true; std::exchange(hasMoved, false);)
    for (auto [stage, player] : llvm::enumerate(players)) {
      std::optional<size_t> peer = player.getPeer();
      if (!peer || *peer == stage || *peer >= players.size() ||
          players[*peer].getPeer() != stage)
        continue;
      double start =
          std::max(player.getReadyTime(), players[*peer].getReadyTime());
      for (Player *end : {&player, &players[*peer]}) {
        end->communicate(start);
        end->advance();
      }
      hasMoved = true;
    }

  Forecast forecast{&machine};
  for (const Player &player : players)
    forecast.time = std::max(forecast.time, player.now);
  for (Player &player : players)
    forecast.stages.push_back(player.finish(forecast.time));
  return forecast;
}

} // namespace mlir::fp8
