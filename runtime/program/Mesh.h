//===- Mesh.h - The arrangement of a program's ranks ------------*- C++ -*-===//

#ifndef FP8RT_PROGRAM_MESH_H
#define FP8RT_PROGRAM_MESH_H

#include "program_generated.h"

#include <vector>

namespace fp8::rt {

/// Ranks count through the axes in row-major order.
class Mesh {
public:
  static constexpr unsigned maxRanks = 1 << 16;

  Mesh() = default;
  /// Throws Error if an axis is empty, or there are more than `maxRanks` ranks.
  explicit Mesh(const fb::Program &program);

  unsigned size() const { return ranks; }
  unsigned countAxes() const { return axes.size(); }
  unsigned extent(unsigned axis) const { return axes[axis].extent; }

  unsigned coordinate(unsigned rank, unsigned axis) const {
    return rank / axes[axis].stride % axes[axis].extent;
  }

  /// The rank at `position` along `axis`, and like `rank` along the others.
  unsigned neighbor(unsigned rank, unsigned axis, unsigned position) const {
    return rank + (position - coordinate(rank, axis)) * axes[axis].stride;
  }

  /// The ranks that differ from `rank` only along `axis`, in order.
  std::vector<unsigned> group(unsigned rank, unsigned axis) const;

private:
  struct Axis {
    unsigned extent, stride;
  };
  std::vector<Axis> axes;
  unsigned ranks = 1;
};

} // namespace fp8::rt

#endif // FP8RT_PROGRAM_MESH_H
