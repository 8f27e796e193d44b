//===- Operands.cpp - An executor's use of the caller's tensors -----------===//

#include "executor/Executor.h"

#include "support/DType.h"

#include <xxhash.h>

namespace fp8::rt {

size_t Executor::attach(const fb::Entry &entry, std::span<const Operand> inputs,
                        std::span<const Operand> outputs) {
  size_t copied = 0;
  for (size_t index = 0; index < inputs.size(); ++index) {
    unsigned tensor = entry.inputs()->Get(index);
    const Whole &given = inputs[index].tensor;
    const Part &part = partIn(tensor, inputs[index]);
    std::byte *inPlace = findInPlace(device, part, given);
    memory.place(tensor, inPlace);
    if (!inPlace) {
      copyIn(device, memory.dataOf(tensor), given.dtype, part, given);
      copied += part.bytes();
    }
  }
  for (size_t index = 0; index < outputs.size(); ++index) {
    unsigned tensor = entry.outputs()->Get(index);
    const Part &part = partIn(tensor, outputs[index]);
    // State has to outlast the call.
    if (program.tensor(tensor).role() != fb::Role::Output ||
        !part.isFirstCopy())
      continue;
    std::byte *inPlace = findInPlace(device, part, outputs[index].tensor);
    memory.place(tensor, inPlace);
    if (inPlace)
      device.expectToFill({inPlace, part.bytes()});
  }
  return copied;
}

size_t Executor::read(unsigned tensor, const Operand &into) {
  const Part &part = partIn(tensor, into);
  std::byte *data = memory.dataOf(tensor);
  if (!part.isFirstCopy() || data == findInPlace(device, part, into.tensor))
    return 0;
  copyOut(device, data, part, into.tensor);
  return part.bytes();
}

size_t Executor::detach(const fb::Entry &entry,
                        std::span<const Operand> outputs) {
  size_t copied = 0;
  for (size_t index = 0; index < outputs.size(); ++index)
    copied += read(entry.outputs()->Get(index), outputs[index]);
  for (const auto *tensors : {entry.inputs(), entry.outputs()})
    for (unsigned tensor : *tensors)
      memory.place(tensor, nullptr);
  return copied;
}

uint64_t Executor::hashAddresses(unsigned index, uint64_t seed) const {
  const fb::Entry &entry = program.entry(index);
  uint64_t hash = XXH3_64bits_withSeed(&index, sizeof index, seed);
  for (const auto *tensors : {entry.inputs(), entry.outputs()})
    for (unsigned tensor : *tensors) {
      auto address = reinterpret_cast<uintptr_t>(memory.dataOf(tensor));
      hash = XXH3_64bits_withSeed(&address, sizeof address, hash);
    }
  return hash;
}

} // namespace fp8::rt
