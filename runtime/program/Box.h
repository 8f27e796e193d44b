//===- Box.h - Rectangular pieces of tensors --------------------*- C++ -*-===//

#ifndef FP8RT_PROGRAM_BOX_H
#define FP8RT_PROGRAM_BOX_H

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace fp8::rt {

class Part;

using Shape = std::vector<int64_t>;

/// Some elements of a tensor. A *frame* is the box over which some memory is
/// dense and row-major.
struct Box {
  Shape offsets, shape;

  static Box whole(const Shape &shape) { return {Shape(shape.size()), shape}; }

  size_t dims() const { return shape.size(); }
  int64_t end(size_t dim) const { return offsets[dim] + shape[dim]; }
  size_t size() const;
  /// Whether it lies within a tensor of this shape, whatever its numbers are.
  bool fits(const Shape &whole) const;

  bool overlaps(const Box &other) const;
  /// It may be empty.
  Box intersect(const Box &other) const;
  /// If the box is one run of `frame`, the element with which that begins.
  std::optional<size_t> startIn(const Box &frame) const;
  /// From its first element in `frame` to after its last. It is not empty.
  std::pair<size_t, size_t> spanIn(const Box &frame) const;
  /// Cuts it into consecutive runs of itself, of at most `limit` elements.
  std::vector<Box> slabs(size_t limit) const;
  Box firstSlab(size_t limit) const;

  /// Such as "[0:4, 2:6]".
  std::string describe() const;

  auto operator<=>(const Box &) const = default;
};

/// Visits `box` in row-major order, as runs that are contiguous in two frames.
void forEachRun(
    const Box &box, const Box &a, const Box &b,
    const std::function<void(size_t inA, size_t inB, size_t count)> &visit);

void copyBox(const Box &box, size_t elementBytes, std::byte *to,
             const Box &toFrame, const std::byte *from, const Box &fromFrame);

/// Visits the boxes that make up `part`. Each comes with a frame that finds it
/// in the part's own memory.
void forEachBox(
    const Part &part,
    const std::function<void(const Box &box, const Box &frame)> &visit);

/// Fills `box` of the host memory at `to`.
using BoxReader =
    std::function<void(const Box &box, std::byte *to, const Box &frame)>;

} // namespace fp8::rt

#endif // FP8RT_PROGRAM_BOX_H
