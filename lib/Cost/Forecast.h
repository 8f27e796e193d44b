//===- Forecast.h - How a call should go ------------------------*- C++ -*-===//
//
// All times are estimates, in seconds. Nothing here refers to the IR.
//
//===----------------------------------------------------------------------===//

#ifndef FP8_LIB_COST_FORECAST_H
#define FP8_LIB_COST_FORECAST_H

#include "Cost/Machine.h"
#include "fp8/Dialect/Stages.h"

namespace mlir::fp8 {

/// A step, or several that follow one another.
struct Span {
  double start, end;
  std::string name;
  std::optional<Turn> turn;
};

/// The first rank of a pipeline stage.
struct StageForecast {
  std::vector<Span> compute, communication;
  double computeTime = 0, communicationTime = 0;
  /// How much of the latter compute waits for. Waiting for another stage to
  /// come round is no part of either.
  double exposedTime = 0;
  double trafficBytes = 0;
  int64_t peakBytes = 0;
  /// From each time on, the bytes in use.
  std::vector<std::pair<double, int64_t>> memory;
};

struct Forecast {
  const Machine *machine;
  double time = 0;
  std::vector<StageForecast> stages;
};

/// Plays through one call in a scheduled module. An entry that it lacks has no
/// stages.
Forecast forecastCall(ModuleOp module, const Machine &machine,
                      StringRef entry = "main");

struct LayerForecast {
  /// Of its products and their casts, on the first rank that has it.
  double time = 0;
  /// On a GPU: whether its casts cost more than float8 saves over 16 bits.
  bool isTooSmall = false;
};

/// By name, for a module that is partitioned and not yet fused.
llvm::StringMap<LayerForecast> forecastLayers(ModuleOp module,
                                              const Machine &machine);

/// For each pipeline stage, the function in which its first rank runs `entry`.
SmallVector<func::FuncOp> getStageFunctions(ModuleOp module,
                                            StringRef entry = "main");

} // namespace mlir::fp8

#endif // FP8_LIB_COST_FORECAST_H
