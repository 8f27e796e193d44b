//===- Layers.cpp - What each layer costs, with float8 and without --------===//

#include "Cost/Forecast.h"
#include "Cost/Stopwatch.h"

namespace mlir::fp8 {
namespace {

/// A cast reads 16 bits for the amax and again for the code, and writes that.
constexpr double kCastBytes = 2 + 2 + 1;

struct Times {
  double own = 0, wide = 0;
  bool isFloat8 = false;
};

} // namespace

llvm::StringMap<LayerForecast> forecastLayers(ModuleOp module,
                                              const Machine &machine) {
  Stopwatch stopwatch(module, machine);
  Type bf16 = BFloat16Type::get(module.getContext());
  llvm::StringMap<Times> layers;
  for (func::FuncOp func : getStageFunctions(module)) {
    DenseSet<Value> frozen = findFrozenValues(func);
    for (auto op : func.getOps<ScaledMatmulOp>()) {
      Times &times = layers[op.getLayer()];
      times.own += stopwatch.time(op);
      times.isFloat8 |= isFloat8(getElementTypeOrSelf(op.getLhs()));
      double wideBytes = countBytes(op.getResult());
      for (Value operand : {op.getLhs(), op.getRhs()}) {
        auto elements = static_cast<double>(getNumElements(operand));
        wideBytes += 2 * elements;
        // Products that share codes share their cost.
        if (isFloat8(getElementTypeOrSelf(operand)) &&
            !frozen.contains(operand))
          times.own += (machine.launchTime +
                        machine.timeKernel(0, kCastBytes * elements)) /
                       operand.getNumUses();
      }
      times.wide += machine.timeProduct(countFlops(op), wideBytes, bf16);
    }
  }

  llvm::StringMap<LayerForecast> forecasts;
  bool isFaster = machine.float8Flops > machine.halfFlops;
  for (auto &[name, times] : layers)
    forecasts[name] = {times.own,
                       isFaster && times.isFloat8 && times.own >= times.wide};
  return forecasts;
}

} // namespace mlir::fp8
