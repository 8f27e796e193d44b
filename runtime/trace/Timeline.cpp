//===- Timeline.cpp - Timed steps, as Chrome's trace events ---------------===//

#include "trace/Timeline.h"

#include "program/Access.h"
#include "program/Listing.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

namespace fp8::rt {
namespace {

using Json = nlohmann::ordered_json;

std::string membersOf(const Json &object) {
  // A layer's name need not be UTF-8.
  std::string text =
      object.dump(-1, ' ', false, Json::error_handler_t::replace);
  return text.substr(1, text.size() - 2);
}

/// The step's category, and what it does in a word.
std::pair<std::string, std::string> classify(const fb::Step &step,
                                             const fb::Program &program) {
  if (const auto *launch = step.action_as_Launch())
    return {"kernel", program.kernels()->Get(launch->kernel())->name()->str()};
  if (const auto *collective = step.action_as_Collective())
    return {"collective", nameOf(collective->kind())};
  if (step.action_as_AttentionGradient())
    return {"attention", "attention_gradient"};
  const char *kind = step.action_as_Matmul()      ? "matmul"
                     : step.action_as_Attention() ? "attention"
                     : step.action_as_Copy()      ? "copy"
                                                  : "pack";
  return {kind, kind};
}

std::string describeStep(const fb::Step &step, const TimedRun &run) {
  auto [category, verb] = classify(step, run.program.root());
  std::string layer = step.label() ? step.label()->str() : "";
  uint64_t bytes = 0;
  for (const fb::Slice *slice : slicesOf(step))
    bytes += slice->bytes();
  Json args = {{"layer", layer},
               {"function", run.function},
               {"step", describe(step, run.program.root())},
               {"operand_bytes", bytes}};
  if (const auto *matmul = step.action_as_Matmul())
    args["flops"] = 2.0 * double(matmul->batch()) * double(matmul->m()) *
                    double(matmul->n()) * double(matmul->k());
  return membersOf({{"name", layer.empty() ? verb : verb + " " + layer},
                    {"cat", category},
                    {"args", args}});
}

} // namespace

void Timeline::add(const TimedRun &run) {
  // A call without steps takes memory too.
  uint64_t size = std::max<uint64_t>(run.steps.size(), 1);
  if (dropped > 0 || size > room) {
    dropped += size;
    return;
  }
  room -= size;

  auto &known =
      descriptions[{run.program.checksum(), std::string(run.function)}];
  std::vector<Span> spans;
  spans.reserve(run.steps.size() + 1);
  if (run.isWholeCall) {
    known[0] = membersOf({{"name", run.function}, {"cat", "call"}});
    spans.push_back({&known[0], Calls, run.begin, run.end});
  }
  const auto *root = reinterpret_cast<const std::byte *>(&run.program.root());
  for (const auto &[step, stream, begin, end] : run.steps) {
    std::string &members =
        known[reinterpret_cast<const std::byte *>(step) - root];
    if (members.empty())
      members = describeStep(*step, run);
    spans.push_back({&members,
                     stream == fb::Stream::Compute ? Compute : Communication,
                     begin, end});
  }
  runs.push_back({run.rank, run.begin, run.end, std::move(spans)});
}

std::string
Timeline::write(const std::function<Nanoseconds(Nanoseconds)> &place,
                std::optional<unsigned> rank) const {
  constexpr const char *trackNames[] = {"calls", "compute", "communication"};
  std::string text;
  auto out = std::back_inserter(text);
  auto label = [&](std::string_view kind, unsigned pid, size_t tid,
                   std::string_view name, size_t order) {
    fmt::format_to(
        out,
        R"(,{0}{{"ph":"M","pid":{2},"tid":{3},"name":"{1}_name","args":{{"name":"{4}"}}}})"
        R"(,{0}{{"ph":"M","pid":{2},"tid":{3},"name":"{1}_sort_index","args":{{"sort_index":{5}}}}})",
        '\n', kind, pid, tid, name, order);
  };

  // Spans of one track may not overlap, but threads may call several sessions
  // at once. So a rank has lanes of tracks. These are their latest ends.
  std::map<unsigned, std::vector<Nanoseconds>> lanesOf;
  std::set<std::pair<unsigned, size_t>> labelled;
  for (const Run &run : runs) {
    unsigned pid = rank.value_or(run.rank);
    std::vector<Nanoseconds> &lanes = lanesOf[pid];
    if (lanes.empty())
      label("process", pid, 0, fmt::format("rank {}", pid), pid);
    auto isFree = [&](Nanoseconds end) { return end <= run.begin; };
    size_t lane = std::ranges::find_if(lanes, isFree) - lanes.begin();
    lanes.resize(std::max(lanes.size(), lane + 1));
    lanes[lane] = run.end;

    for (const Span &span : run.spans) {
      // Viewers take thread 0 for the kernel's idle task.
      size_t tid = 1 + lane * TrackCount + span.track;
      if (labelled.insert({pid, tid}).second)
        label("thread", pid, tid, trackNames[span.track], tid);
      Nanoseconds begin = place(span.begin), end = place(span.end);
      fmt::format_to(
          out,
          R"(,{}{{"ph":"X","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f},{}}})",
          '\n', pid, tid, double(begin) / 1e3, double(end - begin) / 1e3,
          *span.members);
    }
  }
  return text;
}

} // namespace fp8::rt
