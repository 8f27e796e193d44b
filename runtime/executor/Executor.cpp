//===- Executor.cpp - Runs one rank of a program --------------------------===//

#include "executor/Executor.h"

#include "program/Access.h"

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
                   std::function<void()> checkPeers)
    : program(program), schedule(program.scheduleOf(rank)), device(device),
      memory(program, rank, device) {
  for (const std::unique_ptr<Communicator> &group : groups)
    communicators.push_back(
        group ? std::make_unique<MeteredCommunicator>(*group, meter) : nullptr);
  poll = [this, checkPeers = std::move(checkPeers)] {
    checkPeers();
    for (const std::unique_ptr<Communicator> &group : communicators)
      if (group)
        group->poll();
  };
}

size_t Executor::arenaBytes(const fb::Sequence &sequence) const {
  size_t bytes = 0;
  for (const fb::Call *call : *sequence.calls())
    bytes = std::max(bytes, functionOf(*call).arena_bytes());
  return bytes;
}

std::set<unsigned> Executor::tensorsOfEntries() const {
  std::set<unsigned> tensors;
  for (const fb::Sequence *sequence : *schedule.entries())
    for (const fb::Call *call : *sequence->calls())
      for (const fb::Step *step : *functionOf(*call).steps())
        tensors.merge(tensorsOf(*step));
  return tensors;
}

void Executor::bringIn(unsigned index, const TensorSet &weights) {
  const fb::Tensor &tensor = program.tensor(index);
  memory.allocate(index);
  if (tensor.role() == fb::Role::Constant) {
    memory.upload(index, {.dtype = tensor.dtype(),
                          .data = std::as_bytes(spanOf(tensor.data()))});
  } else if (tensor.role() == fb::Role::Weight ||
             tensor.role() == fb::Role::State) {
    if (const HostTensor *given = weights.match(tensor))
      memory.upload(index, *given);
    else
      memory.zero(index);
  }
}

void Executor::load(const TensorSet &weights) {
  std::set<unsigned> used = tensorsOfEntries();
  for (unsigned index = 0; index < program.root().tensors()->size(); ++index) {
    fb::Role role = program.tensor(index).role();
    bool canBeReadAgain =
        role == fb::Role::Weight || role == fb::Role::Constant;
    if (!canBeReadAgain || used.contains(index))
      bringIn(index, weights);
  }
  prepare(weights);
  loadTraffic = meter;
  bindEntries();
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
      memory.free(tensor);
      return true;
    });
  };

  memory.resizeArena(arenaBytes(*schedule.prepare()));
  for (const fb::Call *call : *schedule.prepare()->calls())
    for (const fb::Step *step : *functionOf(*call).steps()) {
      if (step->action_as_Wait())
        continue;
      std::set<unsigned> needed = tensorsOf(*step);
      for (unsigned tensor : needed)
        if (!memory.holds(tensor)) {
          dismissAllBut(needed);
          bringIn(tensor, weights);
          visitors.insert(tensor);
        }
      Command command =
          Binder(device, communicators, memory, call->residual_slot())
              .bind(*step, fb::Stream::Compute);
      command();
      synchronize();
    }
  dismissAllBut({});
}

void Executor::bindEntries() {
  size_t bytes = 0;
  for (const fb::Sequence *sequence : *schedule.entries())
    bytes = std::max(bytes, arenaBytes(*sequence));
  memory.resizeArena(bytes);

  for (const fb::Sequence *sequence : *schedule.entries()) {
    BoundEntry &entry = entries.emplace_back();
    for (const fb::Call *call : *sequence->calls()) {
      auto [bound, isNew] =
          functions.try_emplace({call->function(), call->residual_slot()});
      if (isNew)
        bound->second =
            Binder(device, communicators, memory, call->residual_slot())
                .bind(functionOf(*call));
      entry.calls.push_back(&bound->second);
    }
  }
}

void Executor::run(unsigned index) {
  memory.forget(program.entry(index));
  BoundEntry &entry = entries[index];
  device.replay(index, [this, &entry] {
    meter = {};
    for (const std::vector<Command> *commands : entry.calls)
      for (const Command &command : *commands)
        command();
    entry.traffic = meter;
  });
}

const Traffic &Executor::trafficOf(unsigned entry) const {
  if (entry >= entries.size())
    throw Error("there is no entry {}; the count is {}", entry, entries.size());
  return entries[entry].traffic;
}

} // namespace fp8::rt
