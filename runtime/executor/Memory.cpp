//===- Memory.cpp - One program's buffers on one rank ---------------------===//

#include "executor/Memory.h"

#include "support/DType.h"
#include "support/Error.h"

#include <algorithm>
#include <cstdlib>

namespace fp8::rt {

static bool isPoisonRequested() {
  const char *value = std::getenv("FP8RT_POISON");
  return value && *value && std::string_view(value) != "0";
}

Memory::Memory(const Program &program, unsigned rank, Device &device,
               Pools pools)
    : program(program), rank(rank), schedule(program.scheduleOf(rank)),
      device(device), pools(pools), poisons(isPoisonRequested()),
      arena(pools.common.claim("arena")),
      tensors(program.root().tensors()->size()),
      coordinates(program.mesh().countAxes()),
      residuals(schedule.residual_slots()) {
  for (const fb::Tensor *tensor : *program.root().tensors())
    parts.emplace_back(*tensor, program.mesh(), rank);
  for (const fb::Prepared *buffer : *schedule.prepared())
    prepared.push_back(buffer->key() == 0 ? std::make_shared<Block>()
                                          : pools.common.claim(fmt::format(
                                                "prepared {} {}", buffer->key(),
                                                buffer->bytes())));
}

Address Memory::address(const fb::Slice &slice, unsigned residualSlot) const {
  switch (slice.space()) {
  case fb::Space::Arena:
    return {(prepareArena ? prepareArena : arena).get(), slice.offset()};
  case fb::Space::Tensor:
    return {tensors[slice.index()].get(), slice.offset()};
  case fb::Space::Prepared:
    return {prepared[slice.index()].get(), slice.offset()};
  case fb::Space::Coordinate:
    return {&coordinates[slice.index()], slice.offset()};
  case fb::Space::Residual:
    // Without slots, the slice is empty.
    return {residuals.empty() ? nullptr : &residuals[residualSlot],
            slice.offset()};
  }
  __builtin_unreachable();
}

void Memory::forEachBlock(
    const std::function<void(const Block &, Use)> &visit) const {
  for (size_t index = 0; index < tensors.size(); ++index)
    if (fb::Role role = program.tensor(index).role(); holds(index))
      visit(*tensors[index], role == fb::Role::Weight  ? Use::Weight
                             : role == fb::Role::State ? Use::State
                                                       : Use::Scratch);
  for (const BlockPtr &block : prepared)
    visit(*block, Use::Prepared);
  for (const Block &block : residuals)
    visit(block, Use::Scratch);
  visit(*arena, Use::Scratch);
}

void Memory::allocate(Block &block, size_t bytes) {
  if (block.buffer && block.bytes >= bytes)
    return;
  block = {};
  // An empty block has an address too, so that null always means absent.
  block.buffer = device.allocate(std::max<size_t>(bytes, 1));
  block.data = block.buffer.get();
  block.bytes = bytes;
  poison(block);
}

void Memory::set(const Block &block, std::byte value) {
  constexpr size_t stagingBytes = 1 << 20;
  std::vector staging(std::min(block.bytes, stagingBytes), value);
  for (size_t done = 0; done < block.bytes; done += staging.size())
    device.upload(block.data + done, staging.data(),
                  std::min(staging.size(), block.bytes - done));
}

void Memory::poison(const Block &block) {
  if (poisons)
    set(block, std::byte(0xFF));
}

void Memory::forget(const fb::Entry &entry) {
  poison(*arena);
  for (unsigned output : *entry.outputs())
    if (program.tensor(output).role() == fb::Role::Output)
      poison(*tensors[output]);
}

void Memory::allocateFixed() {
  for (size_t index = 0; index < prepared.size(); ++index)
    allocate(*prepared[index], schedule.prepared()->Get(index)->bytes());
  for (Block &slot : residuals)
    allocate(slot, schedule.residual_bytes());
  for (unsigned axis = 0; axis < coordinates.size(); ++axis) {
    int64_t position = program.mesh().coordinate(rank, axis);
    allocate(coordinates[axis], sizeof position);
    device.upload(coordinates[axis].data, &position, sizeof position);
  }
}

void Memory::reserveArena(size_t bytes) { allocate(*arena, bytes); }

void Memory::enterPrepare(size_t arenaBytes) {
  prepareArena = std::make_shared<Block>();
  allocate(*prepareArena, arenaBytes);
}

void Memory::leavePrepare() {
  prepareArena.reset();
  for (const BlockPtr &block : prepared)
    block->filled = true;
}

bool Memory::isPrepared() const {
  for (size_t index = 0; index < prepared.size(); ++index)
    if (!prepared[index]->filled &&
        !schedule.prepared()->Get(index)->refreshed())
      return false;
  return true;
}

void Memory::expireWeights() {
  for (size_t index = 0; index < tensors.size(); ++index)
    if (holds(index) && program.tensor(index).role() == fb::Role::Weight)
      tensors[index]->filled = false;
  for (const BlockPtr &block : prepared)
    block->filled = false;
}

Memory::BlockPtr Memory::find(unsigned index) const {
  if (holds(index))
    return tensors[index];
  const fb::Tensor &tensor = program.tensor(index);
  bool isState = tensor.role() == fb::Role::State;
  if (!isState && tensor.role() != fb::Role::Weight)
    return std::make_shared<Block>();
  return (isState ? pools.state : pools.common)
      .claim(fmt::format("{} '{}'", describeForm(tensor, program.root()),
                         tensor.name()->string_view()));
}

bool Memory::isFilled(unsigned tensor) const { return find(tensor)->filled; }

void Memory::claim(unsigned tensor) { tensors[tensor] = find(tensor); }

void Memory::invite(unsigned tensor) {
  BlockPtr shared = find(tensor);
  tensors[tensor] = shared->filled ? shared : std::make_shared<Block>();
}

void Memory::allocate(unsigned tensor) {
  allocate(*tensors[tensor], parts[tensor].bytes());
}

void Memory::fill(unsigned tensor, const Whole &whole) {
  allocate(tensor);
  copyIn(device, dataOf(tensor), program.tensor(tensor).dtype(), parts[tensor],
         whole);
  tensors[tensor]->filled = true;
}

void Memory::zero(unsigned tensor) {
  allocate(tensor);
  set(*tensors[tensor], std::byte(0));
  tensors[tensor]->filled = true;
}

bool Memory::borrow(unsigned tensor, const GivenTensor &given) {
  if (given.dtype != program.tensor(tensor).dtype())
    return false;
  std::byte *data = findInPlace(device, parts[tensor], Whole::of(given));
  if (data)
    *tensors[tensor] = {.data = data,
                        .bytes = parts[tensor].bytes(),
                        .loan = given.loan,
                        .filled = true};
  return data != nullptr;
}

void Memory::place(unsigned tensor, std::byte *data) {
  tensors[tensor]->data = data ? data : tensors[tensor]->buffer.get();
}

} // namespace fp8::rt
