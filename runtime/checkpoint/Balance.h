//===- Balance.h - Shares work among replicas -------------------*- C++ -*-===//

#ifndef FP8RT_CHECKPOINT_BALANCE_H
#define FP8RT_CHECKPOINT_BALANCE_H

#include "program/Box.h"

namespace fp8::rt::checkpoint {

/// A box that has to be written or read once.
struct Chore {
  Box box;
  size_t elementBytes;
  /// Those that can do it, in ascending order. There is at least one.
  std::vector<unsigned> ranks;
};

struct Portion {
  size_t chore;
  Box box;
  unsigned rank;
};

/// Deals out the chores so that the ranks' bytes come out level, cutting few of
/// them. All ranks get the same answer.
std::vector<Portion> balance(std::span<const Chore> chores, unsigned ranks);

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_BALANCE_H
