//===- Grid.h - Which elements share a scale --------------------*- C++ -*-===//
//
// Each shard counts blocks from its own first element. The edges of all shards'
// blocks cut the tensor into a grid of cells, each within one block. So the
// scales are stored as an ordinary tensor with an element for each cell.
//
// Shards of 3 and 2 rows, with blocks of 2 rows, have edges at 0, 2 and 3:
// cells of 2, 1 and 2 rows.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_CHECKPOINT_GRID_H
#define FP8RT_CHECKPOINT_GRID_H

#include "fp8rt/checkpoint.h"
#include "program/Box.h"
#include "program_generated.h"

namespace fp8::rt::checkpoint {

/// Whether, and in which dimension, two codes share a byte.
struct Packing {
  fp8rt_packing kind = FP8RT_UNPACKED;
  unsigned dim = 0;

  explicit operator bool() const { return kind != FP8RT_UNPACKED; }
  bool operator==(const Packing &) const = default;

  /// Such as "int4".
  const char *name() const;
  /// Throws Error unless a tensor of this type can be packed so.
  void check(fb::DType dtype, size_t dims) const;
  /// The stored elements that hold these values.
  Box pack(Box values) const;
  /// The values for which these stored elements have room.
  Box unpack(Box stored) const;
};

/// Throws Error unless these can be the types of codes, and of their scales and
/// any zero points.
void checkQuantizedTypes(fb::DType codes, std::span<const fb::DType> factors);

/// Cuts one dimension into cells.
struct Division {
  int64_t extent;
  /// Every cell starts at a multiple of this.
  int64_t block = 1;
  /// Where each starts, or empty if one does at every multiple.
  Shape starts;

  /// `starts` ascend from 0.
  static Division of(int64_t extent, Shape starts);

  int64_t count() const;
  int64_t cellOf(int64_t index) const;
  /// `cell` may be count().
  int64_t startOf(int64_t cell) const;
};

struct Grid {
  std::vector<Division> dims;

  /// The coarsest whose cells each lie in one block of one of these boxes.
  static Grid common(const Shape &whole,
                     std::span<const std::pair<Box, Shape>> boxesWithBlocks);

  /// Of the tensor, in values.
  Shape shape() const;
  /// The cells that hold any of these values.
  Box cellsOf(const Box &values) const;

  /// Visits each block of `box` with each cell that it meets. Both are numbered
  /// in row-major order, the cells within cellsOf(box).
  void forEachOverlap(
      const Box &box, const Shape &block,
      const std::function<void(size_t block, size_t cell)> &visit) const;
};

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_GRID_H
