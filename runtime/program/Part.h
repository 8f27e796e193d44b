//===- Part.h - A rank's part of a tensor -----------------------*- C++ -*-===//

#ifndef FP8RT_PROGRAM_PART_H
#define FP8RT_PROGRAM_PART_H

#include "program/Mesh.h"

#include <functional>
#include <optional>
#include <vector>

namespace fp8::rt {

/// The elements that a tensor's cuts deal to one rank.
class Part {
public:
  /// Takes `count` elements that begin at `offset` in the whole tensor.
  using RunVisitor = std::function<void(size_t offset, size_t count)>;

  Part(const fb::Tensor &tensor, const Mesh &mesh, unsigned rank);

  /// The same elements, as a whole tensor of their own.
  Part alone() const;

  size_t size() const { return elements; }
  size_t bytes() const { return elements * elementBytes; }
  /// Where it is not held, the shape that it has on the stages that hold it.
  const std::vector<int64_t> &shape() const { return extents; }

  /// False on a pipeline stage that lacks the tensor. The size is then 0.
  bool isHeld() const { return held; }

  /// What it holds of a dimension, in its own order. Not after alone().
  std::vector<fb::Range> rangesIn(size_t dim) const {
    return dim + 1 < dims.size() ? dims[dim + 1].ranges
                                 : std::vector{fb::Range(0, extents[dim])};
  }

  /// If the part is one run of the whole, the element with which that begins.
  std::optional<size_t> start() const { return first; }

  /// True for exactly one of the ranks that hold equal copies of this part.
  bool isFirstCopy() const { return firstCopy; }

  /// Visits the part in its own order, as runs that are contiguous in the
  /// whole.
  void forEachRun(const RunVisitor &visit) const;

  /// Copies the part to where it belongs in the whole.
  void place(std::byte *whole, const std::byte *part) const;

private:
  struct Dimension {
    size_t stride;
    std::vector<fb::Range> ranges;
  };

  std::optional<size_t> findStart() const;
  void visitRuns(size_t dim, size_t offset, const RunVisitor &visit) const;

  /// Up to the last that is cut, after a leading one of extent 1.
  std::vector<Dimension> dims;
  std::vector<int64_t> extents;
  std::optional<size_t> first;
  size_t elements = 1;
  size_t elementBytes;
  bool firstCopy = true;
  bool held = true;
};

/// The tensor's type, shape and cuts, such as "f32[4, 6] with dimension 1 cut
/// over tp into 0+3, 3+3". Equal forms give every rank equal parts.
std::string describeForm(const fb::Tensor &tensor, const fb::Program &program);

} // namespace fp8::rt

#endif // FP8RT_PROGRAM_PART_H
