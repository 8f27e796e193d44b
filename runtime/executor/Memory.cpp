//===- Memory.cpp - The buffers of one rank -------------------------------===//

#include "executor/Memory.h"

#include "support/DType.h"

#include <algorithm>
#include <cstdlib>

namespace fp8::rt {

/// Uploads pass through a host buffer of this size.
static constexpr size_t stagingBytes = 1 << 20;

static bool isPoisonRequested() {
  const char *value = std::getenv("FP8RT_POISON");
  return value && *value && std::string_view(value) != "0";
}

Memory::Memory(const Program &program, unsigned rank, Device &device)
    : program(program), rank(rank), device(device),
      poisons(isPoisonRequested()), tensors(program.root().tensors()->size()) {
  const fb::Schedule &schedule = program.scheduleOf(rank);
  for (const fb::Prepared *buffer : *schedule.prepared())
    prepared.push_back(makeBlock(buffer->bytes()));
  for (unsigned slot = 0; slot < schedule.residual_slots(); ++slot)
    residuals.push_back(makeBlock(schedule.residual_bytes()));
  for (unsigned axis = 0; axis < program.mesh().countAxes(); ++axis) {
    int64_t position = program.mesh().coordinate(rank, axis);
    coordinates.push_back(makeBlock(sizeof position));
    device.upload(coordinates.back().buffer.get(), &position, sizeof position);
  }
}

std::byte *Memory::address(const fb::Slice &slice,
                           unsigned residualSlot) const {
  auto in = [&](const Block &block) {
    return block.buffer.get() + slice.offset();
  };
  switch (slice.space()) {
  case fb::Space::Arena:
    return in(arena);
  case fb::Space::Tensor:
    return in(tensors[slice.index()]);
  case fb::Space::Prepared:
    return in(prepared[slice.index()]);
  case fb::Space::Coordinate:
    return in(coordinates[slice.index()]);
  case fb::Space::Residual:
    // Without slots, the slice is empty.
    return residuals.empty() ? nullptr : in(residuals[residualSlot]);
  }
  __builtin_unreachable();
}

Memory::Block Memory::makeBlock(size_t bytes) {
  // An empty block has an address too, so that null always means absent.
  Block block{device.allocate(std::max<size_t>(bytes, 1)), bytes};
  poison(block);
  return block;
}

void Memory::fill(const Block &block, std::byte value) {
  std::vector staging(std::min(block.bytes, stagingBytes), value);
  for (size_t done = 0; done < block.bytes; done += staging.size())
    device.upload(block.buffer.get() + done, staging.data(),
                  std::min(staging.size(), block.bytes - done));
}

void Memory::poison(const Block &block) {
  if (poisons)
    fill(block, std::byte(0xFF));
}

void Memory::forget(const fb::Entry &entry) {
  poison(arena);
  for (unsigned output : *entry.outputs())
    if (program.tensor(output).role() == fb::Role::Output)
      poison(tensors[output]);
}

void Memory::resizeArena(size_t bytes) {
  arena = {};
  arena = makeBlock(bytes);
}

void Memory::allocate(unsigned tensor) {
  tensors[tensor] = makeBlock(partOf(tensor).bytes());
}

void Memory::upload(unsigned tensor, const HostTensor &whole) {
  fb::DType dtype = program.tensor(tensor).dtype();
  size_t toSize = sizeOf(dtype), fromSize = sizeOf(whole.dtype);
  std::byte *next = tensors[tensor].buffer.get();
  std::vector<std::byte> staging(std::min(tensors[tensor].bytes, stagingBytes));
  size_t staged = 0;
  auto flush = [&] {
    device.upload(next, staging.data(), staged);
    next += std::exchange(staged, 0);
    if (whole.file)
      whole.file->evict();
  };

  partOf(tensor).forEachRun([&](size_t offset, size_t count) {
    while (count > 0) {
      size_t taken = std::min(count, (staging.size() - staged) / toSize);
      convert(&staging[staged], dtype, &whole.data[offset * fromSize],
              whole.dtype, taken);
      staged += taken * toSize;
      offset += taken;
      count -= taken;
      if (staged == staging.size())
        flush();
    }
  });
  if (staged > 0)
    flush();
}

std::vector<std::byte> Memory::download(unsigned tensor) const {
  std::vector<std::byte> part(tensors[tensor].bytes);
  if (!part.empty())
    device.download(part.data(), tensors[tensor].buffer.get(), part.size());
  return part;
}

} // namespace fp8::rt
