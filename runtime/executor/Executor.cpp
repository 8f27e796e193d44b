//===- Executor.cpp - Runs one rank of a program --------------------------===//

#include "executor/Executor.h"

#include "program/Access.h"
#include "support/DType.h"
#include "support/Interrupt.h"
#include "trace/Trace.h"

#include <algorithm>

namespace fp8::rt {

static std::set<unsigned> tensorsOf(const fb::Step &step) {
  std::set<unsigned> tensors;
  for (const fb::Slice *slice : slicesOf(step))
    if (slice->space() == fb::Space::Tensor)
      tensors.insert(slice->index());
  return tensors;
}

Executor::Executor(const Program &program, unsigned rank, Device &device,
                   std::span<const std::unique_ptr<Communicator>> groups,
                   Pools pools, std::function<void()> checkPeers,
                   bool checksFinite)
    : program(program), rank(rank), schedule(program.scheduleOf(rank)),
      device(device), memory(program, rank, device, pools) {
  for (const std::unique_ptr<Communicator> &group : groups)
    communicators.push_back(
        group ? std::make_unique<MeteredCommunicator>(*group, meter) : nullptr);
  poll = [this, checkPeers = std::move(checkPeers)] {
    checkPeers();
    for (const std::unique_ptr<Communicator> &group : communicators)
      if (group)
        group->poll();
  };
  if (checksFinite)
    finiteCheck.emplace(program, rank, device, memory,
                        [this] { synchronize(); });

  std::set<unsigned> used = tensorsOfEntries();
  for (unsigned index = 0; index < program.root().tensors()->size(); ++index) {
    partsAlone.push_back(memory.partOf(index).alone());
    fb::Role role = program.tensor(index).role();
    bool canBeReadAgain =
        role == fb::Role::Weight || role == fb::Role::Constant;
    if (!canBeReadAgain || used.contains(index))
      memory.claim(index);
  }
}

Executor::~Executor() {
  // Queued work may be reading a borrowed weight.
  if (Accelerator *gpu = device.accelerator())
    gpu->drainQuietly();
}

size_t Executor::arenaBytes(const fb::Sequence &sequence) const {
  size_t bytes = 0;
  for (const fb::Call *call : allCallsOf(sequence))
    bytes = std::max(bytes, functionOf(*call).arena_bytes());
  return bytes;
}

std::set<unsigned> Executor::tensorsOfEntries() const {
  std::set<unsigned> tensors;
  for (const fb::Sequence *sequence : *schedule.entries())
    for (const fb::Call *call : allCallsOf(*sequence))
      for (const fb::Step *step : *functionOf(*call).steps())
        tensors.merge(tensorsOf(*step));
  return tensors;
}

bool Executor::lacks(unsigned tensor, bool prepares) const {
  fb::Role role = program.tensor(tensor).role();
  return (role == fb::Role::Weight || role == fb::Role::State) &&
         (prepares || memory.holds(tensor)) && !memory.isFilled(tensor);
}

void Executor::bringIn(unsigned index, const TensorSet &weights, bool stays) {
  const fb::Tensor &tensor = program.tensor(index);
  if (tensor.role() == fb::Role::Input || tensor.role() == fb::Role::Output)
    return memory.allocate(index);
  if (tensor.role() == fb::Role::Constant)
    return memory.fill(
        index, Whole::of({.dtype = tensor.dtype(),
                          .data = std::as_bytes(spanOf(tensor.data()))}));
  const GivenTensor *given = weights.match(tensor);
  if (!given)
    return memory.zero(index);

  // Pages of a file would stay resident.
  bool mayBorrow = tensor.role() == fb::Role::Weight &&
                   (given->loan || (!stays && !given->file));
  if (!mayBorrow || !memory.borrow(index, *given))
    memory.fill(index, Whole::of(*given));
  loadedBytes += memory.partOf(index).size() * sizeOf(given->dtype);
  if (finiteCheck)
    finiteCheck->checkGiven(index);
}

void Executor::load(const TensorSet &weights, bool prepares) {
  memory.allocateFixed();
  for (unsigned index = 0; index < program.root().tensors()->size(); ++index)
    if (memory.holds(index) && !memory.isFilled(index))
      bringIn(index, weights, /*stays=*/true);
  meter = {};
  if (prepares)
    prepare(weights);
  loadTraffic = meter;
  if (entries.empty())
    bindEntries();
  // The caller may free the weights next.
  synchronize();
}

void Executor::expireWeights() {
  synchronize();
  memory.expireWeights();
}

void Executor::setState(std::span<const unsigned> tensors,
                        const TensorSet &values) {
  for (unsigned index : tensors)
    bringIn(index, values, /*stays=*/true);
  synchronize();
}

void Executor::runAlone(const fb::Step &step, const fb::Call &call) {
  checkInterrupt();
  if (step.action_as_Wait())
    return;
  Command command = Binder(device, communicators, memory, call.residual_slot())
                        .bind(step, fb::Stream::Compute);
  if (Trace::isRecording())
    command = traced({std::move(command), &step}, call);
  if (finiteCheck)
    return finiteCheck->run(step, command, call.residual_slot());
  command();
  synchronize();
}

/// Runs the steps one at a time, on one stream. A weight that no entry reads is
/// only a visitor: it leaves when a step needs another, so that the wide forms
/// of a model's weights are never in memory together.
void Executor::prepare(const TensorSet &weights) {
  std::set<unsigned> visitors;
  auto dismissAllBut = [&](const std::set<unsigned> &needed) {
    std::erase_if(visitors, [&](unsigned tensor) {
      if (needed.contains(tensor))
        return false;
      memory.dismiss(tensor);
      return true;
    });
  };

  memory.enterPrepare(arenaBytes(*schedule.prepare()));
  for (const fb::Call *call : *schedule.prepare()->calls())
    for (const fb::Step *step : *functionOf(*call).steps()) {
      std::set<unsigned> needed = tensorsOf(*step);
      for (unsigned tensor : needed)
        if (!memory.holds(tensor)) {
          dismissAllBut(needed);
          memory.invite(tensor);
          if (!memory.isFilled(tensor))
            bringIn(tensor, weights, /*stays=*/false);
          visitors.insert(tensor);
        }
      runAlone(*step, *call);
    }
  dismissAllBut({});
  memory.leavePrepare();
}

Executor::BoundCalls Executor::bind(const Calls *calls) {
  BoundCalls all;
  if (!calls)
    return all;
  for (const fb::Call *call : *calls) {
    auto [bound, isNew] =
        functions.try_emplace({call->function(), call->residual_slot()});
    if (isNew)
      bound->second =
          Binder(device, communicators, memory, call->residual_slot())
              .bind(functionOf(*call));
    all.push_back(&bound->second);
  }
  return all;
}

void Executor::bindEntries() {
  size_t bytes = 0;
  for (const fb::Sequence *sequence : *schedule.entries())
    bytes = std::max(bytes, arenaBytes(*sequence));
  memory.reserveArena(bytes);

  for (const fb::Sequence *sequence : *schedule.entries())
    entries.push_back({bind(sequence->refresh()), bind(sequence->calls())});
}

void Executor::enqueue(const BoundCalls &calls) {
  for (const std::vector<BoundStep> *steps : calls)
    for (const BoundStep &step : *steps) {
      checkInterrupt();
      step.command();
    }
}

void Executor::refresh(unsigned index) {
  const BoundCalls &calls = entries[index].refresh;
  if (Trace::isRecording() && !calls.empty())
    runTraced(calls, "refresh", /*isWholeCall=*/false);
  else
    enqueue(calls);
}

void Executor::runChecked(unsigned index) {
  const fb::Entry &entry = program.entry(index);
  std::vector<unsigned> outputs;
  for (unsigned tensor : *entry.outputs())
    if (program.tensor(tensor).role() == fb::Role::Output)
      outputs.push_back(tensor);
  for (unsigned tensor : *entry.inputs())
    finiteCheck->checkGiven(tensor);
  // An earlier call's NaN would hide an equal one.
  for (unsigned tensor : outputs)
    memory.zero(tensor);
  meter = {};
  for (const fb::Call *call : *schedule.entries()->Get(index)->calls())
    for (const fb::Step *step : *functionOf(*call).steps())
      runAlone(*step, *call);
  entries[index].traffic = meter;
  for (unsigned tensor : outputs)
    finiteCheck->checkOutput(tensor);
}

void Executor::run(unsigned index, uint64_t key) {
  if (finiteCheck)
    return runChecked(index);
  memory.forget(program.entry(index));
  BoundEntry &entry = entries[index];
  if (Trace::isRecording()) {
    meter = {};
    runTraced(entry.calls, program.entry(index).name()->string_view(),
              /*isWholeCall=*/true);
    entry.traffic = meter;
    return;
  }
  device.replay(key, [this, &entry] {
    meter = {};
    enqueue(entry.calls);
    entry.traffic = meter;
  });
}

const Traffic &Executor::trafficOf(unsigned entry) const {
  if (entry >= entries.size())
    throw Error("there is no entry {}; the count is {}", entry, entries.size());
  return entries[entry].traffic;
}

} // namespace fp8::rt
