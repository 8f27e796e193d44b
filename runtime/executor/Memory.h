//===- Memory.h - One program's buffers on one rank -------------*- C++ -*-===//

#ifndef FP8RT_EXECUTOR_MEMORY_H
#define FP8RT_EXECUTOR_MEMORY_H

#include "executor/Copies.h"
#include "executor/Pool.h"
#include "program/Program.h"

namespace fp8::rt {

/// A slice, whose block may move between calls. By default, an absent one.
struct Address {
  const Block *block = nullptr;
  size_t offset = 0;

  std::byte *get() const { return block ? block->data + offset : nullptr; }
};

/// What a block is for.
enum class Use { Weight, Prepared, State, Scratch };

/// Has a block for each place that a slice can name. Weights, prepared buffers,
/// state and the arena come from pools, and so may be filled already.
///
/// With FP8RT_POISON=1, memory whose contents are undefined is filled with 0xFF
/// bytes, which are a NaN in every float type but the fnuz ones.
class Memory {
public:
  /// Holds no tensor yet, and allocates nothing.
  Memory(const Program &program, unsigned rank, Device &device, Pools pools);

  Address address(const fb::Slice &slice, unsigned residualSlot) const;
  const Part &partOf(unsigned tensor) const { return parts[tensor]; }
  void forEachBlock(const std::function<void(const Block &, Use)> &visit) const;

  /// Allocates all but tensors and the arena, unless that has been done.
  void allocateFixed();
  /// Grows the shared arena to this size.
  void reserveArena(size_t bytes);
  /// Slices name an arena of their own until leavePrepare(), which marks the
  /// prepared buffers as filled.
  void enterPrepare(size_t arenaBytes);
  void leavePrepare();
  bool isPrepared() const;
  /// Marks weights and prepared buffers as not filled.
  void expireWeights();

  bool holds(unsigned tensor) const { return tensors[tensor] != nullptr; }
  /// Whether we, or a program that shares it, have filled it.
  bool isFilled(unsigned tensor) const;
  /// Holds the tensor for good.
  void claim(unsigned tensor);
  /// Holds it until dismiss(), without filling what others have claimed.
  void invite(unsigned tensor);
  void dismiss(unsigned tensor) { tensors[tensor].reset(); }

  /// Gives a tensor that we hold a buffer of its own.
  void allocate(unsigned tensor);
  /// Fills our part of `tensor` from the whole, converting its type.
  void fill(unsigned tensor, const Whole &whole);
  void zero(unsigned tensor);
  /// After its buffer has been written directly.
  void markFilled(unsigned tensor) { tensors[tensor]->filled = true; }
  /// Uses our part where it lies in `given`. Returns false if it cannot.
  bool borrow(unsigned tensor, const GivenTensor &given);

  std::byte *dataOf(unsigned tensor) const { return tensors[tensor]->data; }
  /// Has steps find the tensor at `data`, or if that is null in its buffer.
  void place(unsigned tensor, std::byte *data);

  /// Marks the arena and the entry's outputs as undefined, ahead of a call.
  void forget(const fb::Entry &entry);

private:
  using BlockPtr = std::shared_ptr<Block>;

  BlockPtr find(unsigned tensor) const;
  void allocate(Block &block, size_t bytes);
  void set(const Block &block, std::byte value);
  void poison(const Block &block);

  const Program &program;
  unsigned rank;
  const fb::Schedule &schedule;
  Device &device;
  Pools pools;
  bool poisons;
  std::vector<Part> parts;
  BlockPtr arena, prepareArena;
  std::vector<BlockPtr> tensors, prepared;
  std::vector<Block> coordinates, residuals;
};

} // namespace fp8::rt

#endif // FP8RT_EXECUTOR_MEMORY_H
