//===- Memory.h - The buffers of one rank -----------------------*- C++ -*-===//

#ifndef FP8RT_EXECUTOR_MEMORY_H
#define FP8RT_EXECUTOR_MEMORY_H

#include "executor/Device.h"
#include "program/Part.h"
#include "program/Program.h"
#include "program/TensorSet.h"

namespace fp8::rt {

/// Holds a buffer for each place that a slice can name. Tensors and the arena
/// come and go; the rest are there from the start.
///
/// With FP8RT_POISON=1, memory whose contents are undefined is filled with 0xFF
/// bytes, which are a NaN in every float type but the fnuz ones.
class Memory {
public:
  Memory(const Program &program, unsigned rank, Device &device);

  std::byte *address(const fb::Slice &slice, unsigned residualSlot) const;

  /// Replaces the arena. No queued work may be using it.
  void resizeArena(size_t bytes);

  bool holds(unsigned tensor) const {
    return tensors[tensor].buffer != nullptr;
  }
  void allocate(unsigned tensor);
  void free(unsigned tensor) { tensors[tensor].buffer.reset(); }

  /// Fills our part of `tensor` from the whole, converting its type.
  void upload(unsigned tensor, const HostTensor &whole);
  void zero(unsigned tensor) { fill(tensors[tensor], std::byte(0)); }
  /// Our part of `tensor`.
  std::vector<std::byte> download(unsigned tensor) const;

  /// Marks the arena and the entry's outputs as undefined, ahead of a call.
  void forget(const fb::Entry &entry);

private:
  struct Block {
    Buffer buffer;
    size_t bytes = 0;
  };

  Block makeBlock(size_t bytes);
  void fill(const Block &block, std::byte value);
  void poison(const Block &block);
  Part partOf(unsigned tensor) const {
    return {program.tensor(tensor), program.mesh(), rank};
  }

  const Program &program;
  unsigned rank;
  Device &device;
  bool poisons;
  Block arena;
  std::vector<Block> tensors, prepared, coordinates, residuals;
};

} // namespace fp8::rt

#endif // FP8RT_EXECUTOR_MEMORY_H
