//===- FiniteCheck.cpp - Stops at NaN and infinities ----------------------===//

#include "executor/FiniteCheck.h"

#include "program/Access.h"
#include "program/Listing.h"

#include <algorithm>

namespace fp8::rt {

static bool overlap(const fb::Slice &a, const fb::Slice &b) {
  return a.space() == b.space() && a.index() == b.index() &&
         a.offset() < b.offset() + b.bytes() &&
         b.offset() < a.offset() + a.bytes();
}

void FiniteCheck::requireResultTypes(const Program &program) {
  for (const fb::Schedule *schedule : *program.root().schedules())
    for (const fb::Function *function : *schedule->functions())
      for (const fb::Step *step : *function->steps())
        if (step->action_as_Launch() && resultsOf(*step).empty())
          throw Error("the program is too old to be checked for non-finite "
                      "values; compile it again");
}

fb::Slice FiniteCheck::sliceOf(unsigned tensor) const {
  return {fb::Space::Tensor, tensor, 0, memory.partOf(tensor).bytes()};
}

std::vector<std::byte> FiniteCheck::download(const fb::Slice &slice,
                                             unsigned residualSlot) const {
  std::vector<std::byte> data(slice.bytes());
  device.download(data.data(), memory.address(slice, residualSlot).get(),
                  data.size());
  return data;
}

Finiteness FiniteCheck::scan(unsigned tensor) const {
  fb::DType dtype = program.tensor(tensor).dtype();
  return isFloat(dtype) ? findWorst(dtype, download(sliceOf(tensor), 0))
                        : Finiteness::Finite;
}

std::string FiniteCheck::nameOf(unsigned index) const {
  const fb::Tensor &tensor = program.tensor(index);
  return fmt::format("{} '{}'", rt::nameOf(tensor.role()),
                     tensor.name()->string_view());
}

std::string FiniteCheck::nameOf(const fb::Step &step) const {
  std::string action = describe(step, program.root());
  if (!step.label() || step.label()->size() == 0)
    return action;
  return fmt::format("{} ({})", step.label()->string_view(), action);
}

std::string
FiniteCheck::originOf(std::span<const fb::Slice *const> slices) const {
  for (const Trace &trace : traces)
    for (const fb::Slice *slice : slices)
      if (overlap(trace.slice, *slice))
        return trace.origin;
  return "";
}

void FiniteCheck::note(const fb::Slice &slice, std::string origin) {
  std::erase_if(
      traces, [&](const Trace &trace) { return overlap(trace.slice, slice); });
  if (!origin.empty())
    traces.push_back({slice, std::move(origin)});
}

void FiniteCheck::fail(const std::string &what,
                       const std::string &origin) const {
  throw Error("non-finite value{}: {}{}",
              program.mesh().size() > 1 ? fmt::format(" on rank {}", rank) : "",
              what, origin.empty() ? "" : ", after -inf from " + origin);
}

void FiniteCheck::checkGiven(unsigned tensor) {
  Finiteness worst = scan(tensor);
  if (worst > Finiteness::MinusInfinity)
    fail(fmt::format("{} holds {}", nameOf(tensor), rt::nameOf(worst)), "");
  note(sliceOf(tensor), worst == Finiteness::Finite ? "" : nameOf(tensor));
}

void FiniteCheck::checkOutput(unsigned tensor) {
  fb::Slice slice = sliceOf(tensor);
  if (Finiteness worst = scan(tensor); worst != Finiteness::Finite)
    fail(fmt::format("{} holds {}", nameOf(tensor), rt::nameOf(worst)),
         originOf({{&slice}}));
}

void FiniteCheck::run(const fb::Step &step, const Command &command,
                      unsigned residualSlot) {
  std::vector<Result> results = resultsOf(step);
  std::vector<const fb::Slice *> operands = slicesOf(step);
  // A kernel may write only a part of a result, and leave anything in the rest.
  std::vector<std::vector<std::byte>> previous;
  for (const auto &[slice, dtype] : results) {
    std::erase(operands, slice);
    previous.emplace_back();
    if (step.action_as_Launch() && isFloat(*dtype))
      previous.back() = download(*slice, residualSlot);
  }
  std::string origin = originOf(operands);

  command();
  synchronize();

  bool mayMask = !step.action_as_Matmul() && !step.action_as_Attention() &&
                 !step.action_as_AttentionGradient();
  for (size_t index = 0; index < results.size(); ++index) {
    const auto &[slice, dtype] = results[index];
    if (!dtype || !isFloat(*dtype)) {
      // Floats also travel as bytes, and as integers of the same order.
      note(*slice, origin);
      continue;
    }
    std::vector<std::byte> data = download(*slice, residualSlot);
    Finiteness worst = findWorst(*dtype, data, previous[index]);
    if (worst > (mayMask ? Finiteness::MinusInfinity : Finiteness::Finite))
      fail(fmt::format("{} gives {}", nameOf(step), rt::nameOf(worst)), origin);
    if (findWorst(*dtype, data) != Finiteness::MinusInfinity)
      note(*slice, "");
    else
      note(*slice, origin.empty() ? nameOf(step) : origin);
  }
}

} // namespace fp8::rt
