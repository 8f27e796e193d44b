//===- ReportForecast.cpp - The report's estimates ------------------------===//

#include "Pipelines/Report.h"

namespace mlir::fp8 {

static void writeSpans(llvm::json::OStream &json, StringRef key,
                       ArrayRef<Span> spans) {
  json.attributeArray(key, [&] {
    for (const Span &span : spans)
      json.object([&] {
        json.attribute("start", span.start);
        json.attribute("end", span.end);
        json.attribute("name", llvm::json::fixUTF8(span.name));
        if (span.turn)
          json.attribute("microbatch", span.turn->microbatch);
        if (span.turn && span.turn->isBackward)
          json.attribute("backward", true);
      });
  });
}

void writeTotals(llvm::json::OStream &json, const Forecast &forecast) {
  const StageForecast &slowest =
      *llvm::max_element(forecast.stages, [](const auto &a, const auto &b) {
        return a.computeTime + a.exposedTime < b.computeTime + b.exposedTime;
      });
  json.attribute("machine", forecast.machine->name);
  json.attribute("seconds", forecast.time);
  json.attribute("compute_seconds", slowest.computeTime);
  json.attribute("communication_seconds", slowest.communicationTime);
  json.attribute(
      "exposed_share",
      slowest.communicationTime > 0
          ? std::min(1.0, slowest.exposedTime / slowest.communicationTime)
          : 0);
  json.attribute("bytes_moved", static_cast<int64_t>(slowest.trafficBytes));
}

void writeEstimate(llvm::json::OStream &json, const Findings &findings) {
  writeTotals(json, findings.call);
  llvm::json::Object layers;
  for (const auto &[name, layer] : findings.layers)
    layers[llvm::json::fixUTF8(name)] = llvm::json::Object{
        {"seconds", layer.time}, {"too_small", layer.isTooSmall}};
  json.attribute("layers", std::move(layers));
}

void writeTimeline(llvm::json::OStream &json, const Forecast &forecast) {
  const StageForecast &fullest =
      *llvm::max_element(forecast.stages, [](const auto &a, const auto &b) {
        return a.peakBytes < b.peakBytes;
      });
  json.attributeArray("memory", [&] {
    for (auto [time, bytes] : fullest.memory)
      json.value(llvm::json::Array{time, bytes});
  });
  json.attributeArray("stages", [&] {
    for (const StageForecast &stage : forecast.stages)
      json.object([&] {
        writeSpans(json, "compute", stage.compute);
        writeSpans(json, "communication", stage.communication);
      });
  });
}

} // namespace mlir::fp8
