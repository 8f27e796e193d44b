//===- Calls.cpp - Calling a session's entries ----------------------------===//

#include "session/Session.h"

#include "executor/BorrowedStream.h"
#include "program/Access.h"
#include "support/DType.h"

#include <algorithm>

namespace fp8::rt {

bool Session::beginCall(unsigned entry) {
  bool follows = lastCall == std::pair(entry, state->changes);
  lastCall = {entry, ++state->changes};
  return !follows;
}

//===--- On the session's own buffers -------------------------------------===//

void Session::setInputs(unsigned entry, const TensorSet &inputs) {
  checkLoaded();
  std::map<unsigned, const GivenTensor *> given;
  for (unsigned tensor : *program->entry(entry).inputs())
    given[tensor] = match(tensor, inputs);
  shared->onEachRank([&](unsigned member) {
    for (auto [tensor, whole] : given)
      executors[member]->write(tensor, Whole::of(*whole));
    executors[member]->synchronize();
  });
  for (auto [tensor, whole] : given)
    defined[tensor] = true;
}

void Session::run(unsigned index) {
  checkLoaded();
  const fb::Entry &entry = program->entry(index);
  for (unsigned tensor : *entry.inputs())
    if (!defined[tensor])
      throw Error("input '{}' has not been set",
                  program->tensor(tensor).name()->string_view());
  bool refreshes = beginCall(index);
  shared->onEachRank([this, index, refreshes](unsigned member) {
    Executor &executor = *executors[member];
    if (refreshes)
      executor.refresh(index);
    executor.run(index, executor.hashAddresses(index, shared->loads));
    if (!shared->options.cudaStream)
      executor.synchronize();
  });
  for (unsigned tensor : *entry.outputs())
    defined[tensor] = true;
}

void Session::checkReadable(unsigned index) const {
  checkLoaded();
  const fb::Tensor &tensor = program->tensor(index);
  std::string_view name = tensor.name()->string_view();
  if (tensor.role() != fb::Role::Output && tensor.role() != fb::Role::State)
    throw Error("{} '{}' cannot be read; only outputs and state can",
                nameOf(tensor.role()), name);
  if (!defined[index])
    throw Error("output '{}' has not been computed", name);
}

void Session::read(unsigned index, std::span<std::byte> whole,
                   bool everywhere) {
  checkReadable(index);
  const fb::Tensor &tensor = program->tensor(index);
  bool leads = shared->ranks[0]->number == 0;
  size_t bytes = bytesOf(tensor.dtype(), spanOf(tensor.shape()));
  if ((leads || everywhere) && whole.size() != bytes)
    throw Error("'{}' has {} bytes, and the buffer for it has {}",
                tensor.name()->string_view(), bytes, whole.size());

  shared->onEachRank([&](unsigned member) {
    executors[member]->synchronize();
    if (!shared->world)
      executors[member]->read(index, {{whole.data(), tensor.dtype()}});
  });
  if (shared->world)
    shared->endOnFailure(
        [&] { collectParts(index, whole.data(), everywhere); });
}

void Session::collectParts(unsigned index, std::byte *whole, bool everywhere) {
  const fb::Tensor &tensor = program->tensor(index);
  Communicator &all = shared->world->all();
  unsigned ours = all.rank();
  bool receives = everywhere || ours == 0;
  for (unsigned holder = 0; holder < all.size(); ++holder) {
    Part part(tensor, program->mesh(), holder);
    if (!part.isFirstCopy() || !(receives || ours == holder))
      continue;
    std::vector<std::byte> data(part.bytes());
    if (ours == holder)
      executors[0]->read(index, {{data.data(), tensor.dtype()}, true});
    Transfer transfer{data.data(), data.data(), data.size()};
    if (everywhere)
      all.broadcast(transfer, holder, fb::Stream::Compute);
    else if (ours != holder)
      all.recv(transfer, holder, fb::Stream::Compute);
    else if (ours != 0)
      all.send(transfer, 0, fb::Stream::Compute);
    if (receives)
      part.place(whole, data.data());
  }
}

//===--- On the caller's buffers ------------------------------------------===//

std::span<const int64_t> Session::localShape(unsigned tensor) const {
  static constexpr int64_t nothing[] = {0};
  const fb::Tensor &described = program->tensor(tensor);
  if (!shared->world)
    return spanOf(described.shape());
  // All stages of a replica pass the same inputs, whichever read them.
  const Part &part = executors[0]->buffers().partOf(tensor);
  if (part.isHeld() || described.role() == fb::Role::Input)
    return part.shape();
  return nothing;
}

Operand Session::match(unsigned index, const fp8rt_buffer &buffer) const {
  const fb::Tensor &tensor = program->tensor(index);
  const char *role = nameOf(tensor.role());
  std::string_view name = tensor.name()->string_view();
  std::span shape(buffer.shape, buffer.dims);
  auto dtype = fb::DType(buffer.dtype);
  bool isLocal = std::ranges::equal(shape, localShape(index));
  bool isWholeInput = tensor.role() == fb::Role::Input &&
                      std::ranges::equal(shape, spanOf(tensor.shape()));
  if (dtype != tensor.dtype() || !(isLocal || isWholeInput))
    throw Error("{} '{}' is {}, but the program needs {}", role, name,
                describe(dtype, shape),
                describe(tensor.dtype(), localShape(index)));
  if (!buffer.data && std::ranges::count(shape, 0) == 0)
    throw Error("the data of {} '{}' is null", role, name);
  Location gpu = buffer.memory == FP8RT_CUDA ? buffer.gpu : Location();
  checkReachable(tensor, gpu);
  return {{static_cast<std::byte *>(buffer.data), dtype, gpu},
          shared->world && isLocal};
}

static bool overlap(const fp8rt_buffer &a, const fp8rt_buffer &b) {
  auto extentOf = [](const fp8rt_buffer &buffer) {
    auto begin = reinterpret_cast<uintptr_t>(buffer.data);
    return std::pair(begin, begin + bytesOf(fb::DType(buffer.dtype),
                                            {buffer.shape, buffer.dims}));
  };
  auto [aBegin, aEnd] = extentOf(a);
  auto [bBegin, bEnd] = extentOf(b);
  return std::max(aBegin, bBegin) < std::min(aEnd, bEnd);
}

void Session::matchAll(const fb::Entry &entry,
                       std::span<const fp8rt_buffer> inputs,
                       std::span<const fp8rt_buffer> outputs) {
  if (inputs.size() != entry.inputs()->size() ||
      outputs.size() != entry.outputs()->size())
    throw Error("entry '{}' has {} inputs and {} outputs, not {} and {}",
                entry.name()->string_view(), entry.inputs()->size(),
                entry.outputs()->size(), inputs.size(), outputs.size());
  operands.clear();
  for (size_t index = 0; index < inputs.size(); ++index)
    operands.push_back(match(entry.inputs()->Get(index), inputs[index]));
  for (size_t index = 0; index < outputs.size(); ++index) {
    unsigned tensor = entry.outputs()->Get(index);
    operands.push_back(match(tensor, outputs[index]));
    auto overlaps = [&](const fp8rt_buffer &other) {
      return overlap(outputs[index], other);
    };
    if (std::ranges::any_of(inputs, overlaps) ||
        std::ranges::any_of(outputs.first(index), overlaps))
      throw Error("output '{}' overlaps another tensor of the call",
                  program->tensor(tensor).name()->string_view());
  }
}

size_t Session::callOn(unsigned member, unsigned index, bool refreshes) {
  Executor &executor = *executors[member];
  const fb::Entry &entry = program->entry(index);
  std::span<const Operand> all = operands;
  auto inputs = all.first(entry.inputs()->size()),
       outputs = all.subspan(inputs.size());

  size_t copied = executor.attach(entry, inputs, outputs);
  uint64_t key = executor.hashAddresses(index, shared->loads);
  // NCCL needs all ranks to capture together, and then to launch the graphs of
  // one capture. So a rank has seen a key only if all have, though replicas may
  // switch between programs at different times.
  if (shared->world && !program->targetsCpu())
    key = shared->world->combine(key ^ program->checksum());
  if (refreshes)
    executor.refresh(index);
  executor.run(index, key);
  return copied + executor.detach(entry, outputs);
}

size_t Session::call(unsigned index, std::span<const fp8rt_buffer> inputs,
                     std::span<const fp8rt_buffer> outputs, void *stream) {
  checkLoaded();
  const fb::Entry &entry = program->entry(index);
  if (stream && program->targetsCpu())
    throw Error("a CUDA stream needs a GPU program");
  matchAll(entry, inputs, outputs);
  for (const auto *tensors : {entry.inputs(), entry.outputs()})
    for (unsigned tensor : *tensors)
      defined[tensor] = program->tensor(tensor).role() == fb::Role::State;

  bool refreshes = beginCall(index);
  std::atomic<size_t> copied = 0;
  if (stream) {
    // Other GPUs cannot queue on the stream, so the host waits for it instead.
    bool isAlone = executors.size() == 1;
    shared->endOnFailure([&] {
      onBorrowedStream(*shared->ranks[0]->gpu, stream, [&] {
        if (isAlone)
          copied = callOn(0, index, refreshes);
        else
          executors[0]->synchronize();
      });
    });
    if (isAlone)
      return copied;
  }
  shared->onEachRank([&](unsigned member) {
    copied += callOn(member, index, refreshes);
    if (!shared->options.cudaStream)
      executors[member]->synchronize();
  });
  return copied;
}

void Session::readLocal(unsigned tensor, const fp8rt_buffer &into) {
  checkReadable(tensor);
  Operand operand = match(tensor, into);
  shared->onEachRank([&](unsigned member) {
    executors[member]->read(tensor, operand);
    executors[member]->synchronize();
  });
}

} // namespace fp8::rt
