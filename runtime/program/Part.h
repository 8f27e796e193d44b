//===- Part.h - A rank's part of a tensor -----------------------*- C++ -*-===//

#ifndef FP8RT_PROGRAM_PART_H
#define FP8RT_PROGRAM_PART_H

#include "program/Mesh.h"

#include <functional>
#include <vector>

namespace fp8::rt {

/// The elements that a tensor's cuts deal to one rank.
class Part {
public:
  /// Takes `count` elements that begin at `offset` in the whole tensor.
  using RunVisitor = std::function<void(size_t offset, size_t count)>;

  Part(const fb::Tensor &tensor, const Mesh &mesh, unsigned rank);

  size_t bytes() const { return elements * elementBytes; }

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

  void visitRuns(size_t dim, size_t offset, const RunVisitor &visit) const;

  /// Up to the last that is cut, after a leading one of extent 1.
  std::vector<Dimension> dims;
  size_t elements = 1;
  size_t elementBytes;
  bool firstCopy = true;
};

} // namespace fp8::rt

#endif // FP8RT_PROGRAM_PART_H
