//===- Report.h - The report on a compiled program --------------*- C++ -*-===//

#ifndef FP8_LIB_PIPELINES_REPORT_H
#define FP8_LIB_PIPELINES_REPORT_H

#include "Cost/Forecast.h"
#include "Pipelines/Serialize.h"
#include "fp8/Compile.h"
#include "llvm/Support/JSON.h"

namespace mlir::fp8 {

/// What the report knows from earlier stages than the last.
struct Findings {
  llvm::StringMap<LayerForecast> layers;
  Forecast call, backward;
  /// If the compiler picked their mesh.
  std::optional<CompileOptions> chosen;
};

/// The JSON report on `program`, which describes `module`.
std::string writeReport(ModuleOp module, const fb::ProgramT &program,
                        const Findings &findings, bool withTimeline);

/// The report's `estimate` and `timeline`.
void writeEstimate(llvm::json::OStream &json, const Findings &findings);
/// The part of an `estimate` that describes one call.
void writeTotals(llvm::json::OStream &json, const Forecast &forecast);
void writeTimeline(llvm::json::OStream &json, const Forecast &forecast);

} // namespace mlir::fp8

#endif // FP8_LIB_PIPELINES_REPORT_H
