//===- Access.cpp - Conveniences for reading a program --------------------===//

#include "program/Access.h"

#include <algorithm>
#include <array>

namespace fp8::rt {

const char *nameOf(fb::Role role) {
  static constexpr std::array names{"input", "output", "weight", "state",
                                    "constant"};
  static_assert(names.size() == size_t(fb::Role::MAX) + 1);
  return size_t(role) < names.size() ? names[size_t(role)] : "unknown";
}

const char *nameOf(fb::CollectiveKind kind) {
  static constexpr std::array names{
      "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast",
      "send",       "recv"};
  static_assert(names.size() == size_t(fb::CollectiveKind::MAX) + 1);
  return size_t(kind) < names.size() ? names[size_t(kind)] : "unknown";
}

std::vector<std::string_view> aliasesOf(const fb::Tensor &tensor) {
  std::vector<std::string_view> aliases;
  if (tensor.aliases())
    for (const flatbuffers::String *alias : *tensor.aliases())
      aliases.push_back(alias->string_view());
  return aliases;
}

std::vector<const fb::Call *> allCallsOf(const fb::Sequence &sequence) {
  std::vector<const fb::Call *> calls;
  for (const Calls *list : {sequence.refresh(), sequence.calls()})
    if (list)
      calls.insert(calls.end(), list->begin(), list->end());
  return calls;
}

std::vector<Result> resultsOf(const fb::Step &step) {
  std::vector<Result> results;
  if (const auto *launch = step.action_as_Launch()) {
    if (const auto *dtypes = launch->result_dtypes()) {
      size_t arg = launch->args()->size() - dtypes->size();
      for (auto dtype : *dtypes)
        results.push_back({launch->args()->Get(arg++), fb::DType(dtype)});
    }
  } else if (const auto *matmul = step.action_as_Matmul()) {
    results = {{matmul->result(), matmul->result_dtype()}};
  } else if (const auto *attention = step.action_as_Attention()) {
    results = {{attention->result(), attention->dtype()}};
    if (attention->log_sums())
      results.push_back({attention->log_sums(), fb::DType::F32});
  } else if (const auto *gradient = step.action_as_AttentionGradient()) {
    fb::DType dtype = gradient->attention()->dtype();
    results = {{gradient->query_gradient(), dtype},
               {gradient->key_gradient(), dtype},
               {gradient->value_gradient(), dtype}};
  } else if (const auto *pack = step.action_as_PackMatrix()) {
    results = {{pack->result()}};
  } else if (const auto *copy = step.action_as_Copy()) {
    results = {{copy->result()}};
  } else if (const auto *collective = step.action_as_Collective()) {
    for (const fb::Slice *result : *collective->results())
      results.push_back({result, collective->dtype()});
  }
  return results;
}

static std::vector<const fb::Slice *> slicesOf(const fb::Attention &attention) {
  return {attention.query(),    attention.key(),  attention.value(),
          attention.position(), attention.mask(), attention.result(),
          attention.log_sums()};
}

std::vector<const fb::Slice *> slicesOf(const fb::Step &step) {
  std::vector<const fb::Slice *> slices;
  auto append = [&](const auto *list) {
    for (const fb::Slice *slice : *list)
      slices.push_back(slice);
  };
  if (const auto *launch = step.action_as_Launch()) {
    append(launch->args());
  } else if (const auto *matmul = step.action_as_Matmul()) {
    slices = {matmul->bias(), matmul->result()};
    for (const fb::Matrix *matrix : {matmul->lhs(), matmul->rhs()})
      slices.insert(slices.end(),
                    {matrix->data(), matrix->scales(), matrix->zero_points()});
  } else if (const auto *attention = step.action_as_Attention()) {
    slices = slicesOf(*attention);
  } else if (const auto *gradient = step.action_as_AttentionGradient()) {
    slices = slicesOf(*gradient->attention());
    slices.insert(slices.end(),
                  {gradient->result_gradient(), gradient->query_gradient(),
                   gradient->key_gradient(), gradient->value_gradient()});
  } else if (const auto *pack = step.action_as_PackMatrix()) {
    slices = {pack->source(), pack->result()};
  } else if (const auto *copy = step.action_as_Copy()) {
    slices = {copy->source(), copy->result()};
  } else if (const auto *collective = step.action_as_Collective()) {
    append(collective->sources());
    append(collective->results());
  }
  std::erase(slices, nullptr);
  return slices;
}

size_t countBuffers(const fb::Collective &collective) {
  return std::max(collective.sources()->size(), collective.results()->size());
}

size_t pieceBytes(const fb::Collective &collective, size_t index,
                  unsigned members) {
  switch (collective.kind()) {
  case fb::CollectiveKind::ReduceScatter:
  case fb::CollectiveKind::Recv:
    return collective.results()->Get(index)->bytes();
  case fb::CollectiveKind::AllToAll:
    return collective.sources()->Get(index)->bytes() / members;
  default:
    return collective.sources()->Get(index)->bytes();
  }
}

} // namespace fp8::rt
