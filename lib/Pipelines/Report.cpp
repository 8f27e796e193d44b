//===- Report.cpp - The JSON report on a compiled program -----------------===//
//
// Counts come from the program itself, so they are what the runtime will do.
//
//===----------------------------------------------------------------------===//

#include "Pipelines/Report.h"
#include "Cost/Lifetimes.h"

namespace mlir::fp8 {
namespace {

using Json = llvm::json::OStream;

SmallVector<const fb::StepT *> getSteps(const fb::ScheduleT &schedule,
                                        const fb::SequenceT &sequence) {
  SmallVector<const fb::StepT *> steps;
  for (const auto &call : sequence.calls)
    for (const auto &step : schedule.functions[call->function]->steps)
      steps.push_back(step.get());
  return steps;
}

int64_t getEntryPeakBytes(ModuleOp module, const fb::ScheduleT &schedule,
                          StringRef entry = "main") {
  for (auto func : module.getOps<func::FuncOp>())
    if (getEntryName(func) == entry && !func->hasAttr(attr::kPrepare) &&
        llvm::is_contained(getRanks(func), int64_t{schedule.ranks.front()}))
      return getPeakBytes(func);
  return 0;
}

std::string fixed(StringRef text) { return llvm::json::fixUTF8(text); }

void writeCollectives(Json &json, const fb::ProgramT &program,
                      ArrayRef<const fb::StepT *> steps) {
  for (const fb::StepT *step : steps) {
    const fb::CollectiveT *collective = step->action.AsCollective();
    if (!collective)
      continue;
    int64_t bytes = 0;
    for (const fb::Slice &source : collective->sources)
      bytes += source.bytes();
    json.object([&] {
      json.attribute("op", llvm::convertToSnakeFromCamelCase(
                               fb::EnumNameCollectiveKind(collective->kind)));
      json.attribute("axis", fixed(program.mesh[collective->axis]->name));
      json.attribute("dtype",
                     StringRef(fb::EnumNameDType(collective->dtype)).lower());
      json.attribute("bytes", bytes);
      json.attribute("origin", fixed(step->label));
    });
  }
}

void writeStageOf(Json &json, DictionaryAttr row) {
  StringAttr text = row ? row.getAs<StringAttr>("stage") : nullptr;
  if (int64_t stage = 0; text && !text.getValue().getAsInteger(10, stage))
    json.attribute("stage", stage);
}

/// A layer that arrived quantized or partitioned has no recipe or style of
/// ours.
void writeLayers(Json &json, ModuleOp module) {
  auto rows = module->getAttrOfType<ArrayAttr>(attr::kLayers);
  SetVector<StringRef> names;
  llvm::StringMap<DictionaryAttr> recorded;
  for (Attribute row : rows ? rows.getValue() : ArrayRef<Attribute>())
    if (auto name = cast<DictionaryAttr>(row).getAs<StringAttr>("name")) {
      names.insert(name);
      recorded[name] = cast<DictionaryAttr>(row);
    }
  names.insert_range(getLayerNames(module));
  for (const auto &row : recorded)
    if (auto joined = row.getValue().getAs<StringAttr>("joined"))
      names.remove(joined);

  for (StringRef name : names)
    json.object([&] {
      json.attribute("name", fixed(name));
      for (StringRef key : {"recipe", "style"}) {
        DictionaryAttr row = recorded.lookup(name);
        StringAttr value = row ? row.getAs<StringAttr>(key) : nullptr;
        json.attribute(key, value ? fixed(value) : "custom");
      }
      writeStageOf(json, recorded.lookup(name));
    });
}

void writeEmbeddings(Json &json, ModuleOp module) {
  if (auto rows = module->getAttrOfType<ArrayAttr>(attr::kEmbeddings))
    for (auto row : rows.getAsRange<DictionaryAttr>())
      json.object([&] {
        for (StringRef key : {"name", "style"})
          if (auto value = row.getAs<StringAttr>(key))
            json.attribute(key, fixed(value));
        writeStageOf(json, row);
      });
}

/// What one call of `entry` takes and does.
void writeCall(Json &json, ModuleOp module, const fb::ProgramT &program,
               const fb::ScheduleT &schedule, StringRef entry) {
  SmallVector<const fb::StepT *> steps;
  for (auto [known, sequence] : llvm::zip(program.entries, schedule.entries))
    if (known->name == entry)
      steps = getSteps(schedule, *sequence);
  auto count = [&](fb::Action action) -> int64_t {
    return llvm::count_if(steps, [&](const fb::StepT *step) {
      return step->action.type == action;
    });
  };
  json.attribute("peak_bytes", getEntryPeakBytes(module, schedule, entry));
  json.attribute("kernels", count(fb::Action::Launch) +
                                count(fb::Action::Matmul) +
                                count(fb::Action::Attention) +
                                count(fb::Action::AttentionGradient));
  json.attribute("matmuls", count(fb::Action::Matmul));
  json.attributeArray("collectives",
                      [&] { writeCollectives(json, program, steps); });
}

/// The schedule that needs most memory: of all, or of one pipeline stage.
const fb::ScheduleT &findBusiest(ModuleOp module, const fb::ProgramT &program,
                                 std::optional<int64_t> stage = {}) {
  Mesh mesh = Mesh::of(module);
  auto weigh = [&](const auto &schedule) {
    return !stage || stage ==
                         mesh.getPosition(kStageAxis, schedule->ranks.front())
               ? getEntryPeakBytes(module, *schedule)
               : -1;
  };
  return **llvm::max_element(
      program.schedules,
      [&](const auto &a, const auto &b) { return weigh(a) < weigh(b); });
}

void writeStages(Json &json, ModuleOp module, const fb::ProgramT &program) {
  for (int64_t stage : llvm::seq(getStageCount(module)))
    json.object([&] {
      const fb::ScheduleT &schedule = findBusiest(module, program, stage);
      json.attribute("rank", schedule.ranks.front());
      writeCall(json, module, program, schedule, "main");
    });
}

} // namespace

std::string writeReport(ModuleOp module, const fb::ProgramT &program,
                        const Findings &findings, bool withTimeline) {
  const fb::ScheduleT &busiest = findBusiest(module, program);

  std::string text;
  llvm::raw_string_ostream stream(text);
  Json json(stream, /*IndentSize=*/withTimeline ? 0 : 2);
  json.object([&] {
    json.attribute("target", program.target);
    json.attributeObject("mesh", [&] {
      for (const auto &axis : program.mesh)
        json.attribute(fixed(axis->name), axis->size);
    });
    if (findings.chosen)
      json.attributeObject("chosen", [&] {
        json.attribute("mesh", findings.chosen->mesh);
        json.attribute("microbatches", findings.chosen->microbatches);
        json.attribute("recompute", fixed(findings.chosen->training.recompute));
      });
    json.attributeObject("estimate", [&] { writeEstimate(json, findings); });
    if (withTimeline)
      json.attributeObject("timeline",
                           [&] { writeTimeline(json, findings.call); });
    json.attribute("rank_classes", program.schedules.size());
    json.attribute("rank", busiest.ranks.front());
    writeCall(json, module, program, busiest, "main");
    for (const auto &entry : program.entries)
      if (entry->name == "backward")
        json.attributeObject("backward", [&] {
          writeCall(json, module, program, busiest, "backward");
          json.attributeObject("estimate",
                               [&] { writeTotals(json, findings.backward); });
        });
    if (getStageCount(module) > 1)
      json.attributeArray("stages",
                          [&] { writeStages(json, module, program); });
    json.attributeArray("layers", [&] { writeLayers(json, module); });
    json.attributeArray("embeddings", [&] { writeEmbeddings(json, module); });
    json.attributeArray("collectives_at_load", [&] {
      writeCollectives(json, program, getSteps(busiest, *busiest.prepare));
    });
    json.attributeArray("notes", [&] {
      if (auto notes = module->getAttrOfType<ArrayAttr>(attr::kNotes))
        for (StringRef note : notes.getAsValueRange<StringAttr>())
          json.value(fixed(note));
    });
  });
  return text + "\n";
}

} // namespace mlir::fp8
