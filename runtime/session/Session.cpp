//===- Session.cpp - Making a session, and loading it ---------------------===//

#include "session/Session.h"

#include "program/Access.h"

#include <algorithm>

namespace fp8::rt {

Session::Session(const std::shared_ptr<const Program> &program,
                 SessionOptions options)
    : Session(program, std::make_shared<Family>(*program, std::move(options)),
              nullptr) {}

Session::Session(std::shared_ptr<const Program> program, const Session &sibling,
                 bool sharesState)
    : Session(std::move(program), sibling.shared,
              sharesState ? sibling.state : nullptr) {}

Session::Session(std::shared_ptr<const Program> opened,
                 std::shared_ptr<Family> family,
                 std::shared_ptr<State> sharedState)
    : program(std::move(opened)), shared(std::move(family)),
      state(sharedState ? std::move(sharedState) : std::make_shared<State>()),
      executors(shared->ranks.size()),
      defined(program->root().tensors()->size()) {
  shared->checkRunning();
  shared->checkFits(*program);
  checkStateForms();
  if (shared->options.checksFinite)
    FiniteCheck::requireResultTypes(*program);

  devices = shared->admit(*program);
  state->pools.resize(executors.size());
  shared->onEachRank([this](unsigned member) {
    Family::Rank &rank = *shared->ranks[member];
    executors[member] = std::make_unique<Executor>(
        *program, rank.number, *devices[member], rank.communicators,
        Pools{rank.pool, state->pools[member]},
        [this] { shared->checkPeers(); }, shared->options.checksFinite);
  });
  for (size_t index = 0; index < defined.size(); ++index) {
    const fb::Tensor &tensor = program->tensor(index);
    defined[index] = tensor.role() == fb::Role::State;
    if (tensor.role() == fb::Role::State)
      state->forms[tensor.name()->str()] =
          describeForm(tensor, program->root());
  }
  operands.reserve(defined.size());
  shared->sessions.push_back(this);
}

Session::~Session() { std::erase(shared->sessions, this); }

void Session::checkStateForms() const {
  for (const fb::Tensor *tensor : *program->root().tensors()) {
    auto known = state->forms.find(tensor->name()->str());
    if (tensor->role() != fb::Role::State || known == state->forms.end())
      continue;
    if (std::string form = describeForm(*tensor, program->root());
        form != known->second)
      throw Error("state '{}' cannot be shared: it is {}, and this program "
                  "needs {}",
                  known->first, known->second, form);
  }
}

void Session::checkLoaded() const {
  shared->checkRunning();
  if (!loaded)
    throw Error("the session's weights have not been loaded");
}

void Session::checkReachable(const fb::Tensor &tensor, Location gpu) const {
  if (gpu && program->targetsCpu())
    throw Error("{} '{}' is on GPU {}, but the program is for the CPU",
                nameOf(tensor.role()), tensor.name()->string_view(), *gpu);
}

const GivenTensor *Session::match(unsigned index,
                                  const TensorSet &tensors) const {
  const GivenTensor *given = tensors.match(program->tensor(index));
  if (given)
    checkReachable(program->tensor(index), given->gpu);
  return given;
}

/// `prepare` may have collectives, so all ranks run it if one has to.
bool Session::agreeToPrepare() {
  return shared->maximum(std::ranges::any_of(executors, [](const auto &each) {
    return !each->buffers().isPrepared();
  }));
}

void Session::fill(const TensorSet &weights, bool prepares) {
  ++shared->loads;
  ++state->changes;
  shared->onEachRank(
      [&](unsigned member) { executors[member]->load(weights, prepares); });
  fp8rt_memory_use use = memoryUse();
  shared->log("loaded: {} bytes of weights, {} of state, {} of scratch memory",
              use.weights + use.borrowed + use.prepared, use.state,
              use.scratch);
}

void Session::load(const TensorSet &weights) {
  shared->checkRunning();
  if (loaded)
    throw Error("the session's weights have been loaded already");
  bool prepares = shared->loads == 0 || agreeToPrepare();
  for (size_t index = 0; index < defined.size(); ++index)
    if (std::ranges::any_of(executors, [&](const auto &each) {
          return each->lacks(index, prepares);
        }))
      match(index, weights);
  fill(weights, prepares);
  loaded = true;
}

void Session::reload(const TensorSet &weights) {
  checkLoaded();
  for (const Session *session : shared->sessions)
    for (size_t index = 0; index < session->defined.size(); ++index)
      if (session->loaded &&
          session->program->tensor(index).role() == fb::Role::Weight)
        session->match(index, weights);

  shared->onEachRank([this](unsigned member) {
    for (Session *session : shared->sessions)
      session->executors[member]->expireWeights();
  });
  for (Session *session : shared->sessions)
    if (session->loaded)
      session->fill(weights, session->agreeToPrepare());
}

void Session::setState(const TensorSet &values, bool resets) {
  checkLoaded();
  std::vector<unsigned> chosen;
  for (size_t index = 0; index < defined.size(); ++index)
    if (const fb::Tensor &tensor = program->tensor(index);
        tensor.role() == fb::Role::State && (resets || values.find(tensor))) {
      match(index, values);
      chosen.push_back(index);
    }
  ++state->changes;
  shared->onEachRank(
      [&](unsigned member) { executors[member]->setState(chosen, values); });
}

fp8rt_memory_use Session::memoryUse() const {
  fp8rt_memory_use total{};
  std::set<const Block *> seen;
  auto count = [&](const Block &block, Use use) {
    if (!seen.insert(&block).second)
      return;
    switch (use) {
    case Use::Weight:
      (block.buffer ? total.weights : total.borrowed) += block.bytes;
      break;
    case Use::Prepared:
      total.prepared += block.bytes;
      break;
    case Use::State:
      total.state += block.bytes;
      break;
    case Use::Scratch:
      total.scratch += block.bytes;
      break;
    }
  };
  for (const Session *session : shared->sessions)
    for (const std::unique_ptr<Executor> &executor : session->executors) {
      executor->buffers().forEachBlock(count);
      total.loaded += executor->bytesLoaded();
    }
  return total;
}

const Executor &Session::executorOf(unsigned rank) const {
  checkLoaded();
  unsigned member = rank - shared->ranks[0]->number;
  if (member >= executors.size())
    throw Error("rank {} does not run in this process", rank);
  return *executors[member];
}

} // namespace fp8::rt
