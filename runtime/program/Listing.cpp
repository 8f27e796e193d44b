//===- Listing.cpp - A program's steps as text ----------------------------===//

#include "program/Listing.h"

#include "program/Access.h"
#include "support/DType.h"

#include <fmt/ranges.h>

namespace fp8::rt {

static std::string describe(const fb::Collective &collective,
                            const fb::Program &program) {
  size_t bytes = 0;
  for (const fb::Slice *source : *collective.sources())
    bytes += source->bytes();
  return fmt::format(
      "{} over {}, {} bytes of {}", nameOf(collective.kind()),
      program.mesh()->Get(collective.axis())->name()->string_view(), bytes,
      nameOf(collective.dtype()));
}

static std::string describe(const fb::Attention &attention) {
  std::string text =
      fmt::format("attention {}[{}, {}, {}, {}] over {} keys of {} heads",
                  nameOf(attention.dtype()), attention.batch(),
                  attention.queries(), attention.heads(), attention.depth(),
                  attention.keys(), attention.key_heads());
  if (attention.causal())
    text += ", causal";
  if (attention.window())
    text += fmt::format(", window {}", attention.window());
  if (attention.mask())
    text += fmt::format(", {} mask", nameOf(attention.mask_dtype()));
  return text;
}

std::string describe(const fb::Step &step, const fb::Program &program) {
  if (const auto *launch = step.action_as_Launch())
    return "launch " + program.kernels()->Get(launch->kernel())->name()->str();
  if (const auto *matmul = step.action_as_Matmul())
    return fmt::format(
        "matmul {}{}[{}, {}] x {}[{}, {}] -> {}",
        matmul->batch() > 1 ? fmt::format("{} times ", matmul->batch()) : "",
        nameOf(matmul->lhs()->dtype()), matmul->m(), matmul->k(),
        nameOf(matmul->rhs()->dtype()), matmul->n(), matmul->k(),
        nameOf(matmul->result_dtype()));
  if (const auto *attention = step.action_as_Attention())
    return describe(*attention);
  if (const auto *gradient = step.action_as_AttentionGradient())
    return "gradient of " + describe(*gradient->attention());
  if (const auto *pack = step.action_as_PackMatrix())
    return fmt::format("pack {}[{}, {}]", nameOf(pack->dtype()), pack->rows(),
                       pack->depth());
  if (const auto *copy = step.action_as_Copy())
    return fmt::format("copy {} bytes", copy->source()->bytes());
  if (const auto *collective = step.action_as_Collective())
    return describe(*collective, program);
  return fmt::format("wait for step {}", step.action_as_Wait()->step());
}

std::string listSteps(const fb::Program &program) {
  std::string text;
  for (const fb::Schedule *schedule : *program.schedules()) {
    text += fmt::format("schedule of ranks {}\n",
                        fmt::join(spanOf(schedule->ranks()), ", "));
    for (const fb::Function *function : *schedule->functions()) {
      text +=
          fmt::format("  function {}, arena of {} bytes\n",
                      function->name()->string_view(), function->arena_bytes());
      for (size_t index = 0; index < function->steps()->size(); ++index) {
        const fb::Step &step = *function->steps()->Get(index);
        text += fmt::format("  {:4} {}", index, describe(step, program));
        if (step.stream() == fb::Stream::Communication)
          text += ", on the communication stream";
        if (step.label() && step.label()->size() > 0)
          text += fmt::format("  ({})", step.label()->string_view());
        text += '\n';
      }
    }
  }
  return text;
}

} // namespace fp8::rt
