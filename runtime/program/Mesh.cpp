//===- Mesh.cpp - The arrangement of a program's ranks --------------------===//

#include "program/Mesh.h"

#include "support/Limits.h"

namespace fp8::rt {

Mesh::Mesh(const fb::Program &program) {
  checkLimit(program.mesh()->size(), "mesh axes", maxDims);
  axes.resize(program.mesh()->size());
  for (size_t index = axes.size(); index-- > 0;) {
    const fb::Axis &axis = *program.mesh()->Get(index);
    if (axis.size() == 0)
      throw Error("mesh axis '{}' is empty", axis.name()->string_view());
    if (axis.size() > maxRanks / ranks)
      throw Error("the mesh has more than {} ranks", maxRanks);
    axes[index] = {axis.size(), ranks};
    ranks *= axis.size();
  }
}

std::vector<unsigned> Mesh::group(unsigned rank, unsigned axis) const {
  std::vector<unsigned> members(extent(axis));
  for (unsigned position = 0; position < members.size(); ++position)
    members[position] = neighbor(rank, axis, position);
  return members;
}

} // namespace fp8::rt
