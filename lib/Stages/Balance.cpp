//===- Balance.cpp - Cuts a row of layers into even stages ----------------===//
//
// Cuts that send few tensors come first: in a transformer, those that send just
// the residual stream. Others are taken only for a much better balance.
//
//===----------------------------------------------------------------------===//

#include "Stages/Balance.h"

#include <cmath>
#include <set>

namespace mlir::fp8 {
namespace {

/// How much costlier than need be the costliest stage may get, to send less.
constexpr double kSlack = 1.25;

struct Division {
  SmallVector<size_t> starts;
  /// Infinite if there are too few places to cut.
  double costliest = INFINITY;
};

/// The division with the least sum of squared costs, among those whose cuts
/// send at most `most` tensors. Unlike the least maximum, it also evens out the
/// stages beside a layer that outweighs them all.
Division divide(ArrayRef<LayerLoad> layers, size_t stages, int64_t most) {
  SmallVector<size_t> places;
  SmallVector<double> before;
  double total = 0;
  for (auto [index, layer] : llvm::enumerate(layers)) {
    if (index == 0 || layer.crossing <= most) {
      places.push_back(index);
      before.push_back(total);
    }
    total += static_cast<double>(layer.cost);
  }
  if (places.size() < stages)
    return {};
  before.push_back(total);

  // best[s][end]: for stages 0 to s, of which the last stops at place `end`.
  struct Choice {
    double squares = INFINITY;
    size_t start = 0;
  };
  std::vector best(stages, std::vector<Choice>(before.size()));
  for (size_t end : llvm::seq<size_t>(1, before.size()))
    best[0][end].squares = before[end] * before[end];
  for (size_t stage : llvm::seq<size_t>(1, stages))
    for (size_t end : llvm::seq(stage + 1, before.size()))
      for (size_t start : llvm::seq(stage, end)) {
        double cost = before[end] - before[start];
        double squares = best[stage - 1][start].squares + cost * cost;
        if (squares < best[stage][end].squares)
          best[stage][end] = {squares, start};
      }

  Division division{SmallVector<size_t>(stages - 1), 0};
  size_t end = places.size();
  for (size_t stage : llvm::reverse(llvm::seq(stages))) {
    size_t start = best[stage][end].start;
    division.costliest =
        std::max(division.costliest, before[end] - before[start]);
    if (stage > 0)
      division.starts[stage - 1] = places[start];
    end = start;
  }
  return division;
}

} // namespace

SmallVector<size_t> balanceStages(ArrayRef<LayerLoad> layers, size_t stages) {
  std::set<int64_t> crossings;
  for (const LayerLoad &layer : layers)
    crossings.insert(layer.crossing);
  Division evenest = divide(layers, stages, *crossings.rbegin());
  for (int64_t most : crossings)
    if (Division division = divide(layers, stages, most);
        division.costliest <= kSlack * evenest.costliest)
      return division.starts;
  return evenest.starts;
}

} // namespace mlir::fp8
