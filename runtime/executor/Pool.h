//===- Pool.h - Memory that programs share ----------------------*- C++ -*-===//

#ifndef FP8RT_EXECUTOR_POOL_H
#define FP8RT_EXECUTOR_POOL_H

#include "executor/Device.h"

#include <map>
#include <string>

namespace fp8::rt {

/// The memory behind one place that slices can name.
struct Block {
  /// Where steps find it: in `buffer`, or in memory of the caller's.
  std::byte *data = nullptr;
  size_t bytes = 0;
  Buffer buffer;
  /// Keeps a borrowed weight alive.
  std::shared_ptr<const void> loan;
  /// Whether it holds what the current weights put there.
  bool filled = false;
};

/// One rank's blocks by key. Each lasts while some program has a claim on it.
class Pool {
public:
  /// The block is empty if nobody else has claimed it.
  std::shared_ptr<Block> claim(const std::string &key) {
    std::shared_ptr<Block> block = blocks[key].lock();
    if (!block)
      blocks[key] = block = std::make_shared<Block>();
    return block;
  }

private:
  std::map<std::string, std::weak_ptr<Block>> blocks;
};

/// Where a program finds what it shares with others on its rank.
struct Pools {
  /// Weights, prepared buffers and the arena.
  Pool &common;
  Pool &state;
};

} // namespace fp8::rt

#endif // FP8RT_EXECUTOR_POOL_H
