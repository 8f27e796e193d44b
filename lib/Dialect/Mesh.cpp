//===- Mesh.cpp - Ranks, and how a dimension is dealt to them -------------===//

#include "fp8/Dialect/Mesh.h"
#include "fp8/Dialect/Ops.h"
#include "fp8/Dialect/Options.h"

namespace mlir::fp8 {

int64_t Split::getPartsSum() const {
  return parts ? llvm::sum_of(parts.asArrayRef()) : 1;
}

SmallVector<Interval> Split::getParts(int64_t extent) const {
  if (!parts)
    return {{0, extent}};
  SmallVector<Interval> intervals;
  int64_t begin = 0;
  for (int64_t ratio : parts.asArrayRef()) {
    intervals.push_back({begin, extent / getPartsSum() * ratio});
    begin += intervals.back().size;
  }
  return intervals;
}

int64_t getEvenChunk(int64_t extent, int64_t ranks, int64_t granule) {
  int64_t units = llvm::divideCeilSigned(extent, granule);
  return std::max<int64_t>(1, llvm::divideCeilSigned(units, ranks)) * granule;
}

Interval takeChunk(Interval whole, int64_t chunk, int64_t position) {
  chunk = std::min(chunk, whole.size);
  int64_t skipped = std::min(whole.size, chunk * position);
  return {whole.begin + skipped, std::min(chunk, whole.size - skipped)};
}

Mesh Mesh::of(Operation *op) {
  while (op->getParentOp() && !isa<ModuleOp>(op))
    op = op->getParentOp();
  Mesh mesh;
  auto module = dyn_cast<ModuleOp>(op);
  if (!module || module.getOps<MeshOp>().empty())
    return mesh;
  // Verifiers call this before the mesh itself has been verified.
  MeshOp meshOp = *module.getOps<MeshOp>().begin();
  if (!meshOp.getAxesAttr() || !meshOp.getSizesAttr())
    return mesh;
  for (auto [name, size] : llvm::zip(meshOp.getAxes(), meshOp.getSizes()))
    if (isa<StringAttr>(name) && size > 0)
      mesh.axes.push_back({cast<StringAttr>(name), size});
  return mesh;
}

FailureOr<Mesh> Mesh::parse(StringRef text, Location loc) {
  auto error = [&] { return emitError(loc) << "mesh '" << text << "': "; };
  // Ranks count with the last fastest, in whichever order axes are written.
  static constexpr StringLiteral kOrder[] = {"pp", "dp", "tp"};
  Mesh mesh;
  for (StringRef item : splitList(text)) {
    auto [name, number] = item.split('=');
    name = name.trim();
    int64_t size = 0;
    if (!llvm::is_contained(kOrder, name))
      return error() << "unknown axis '" << name
                     << "'; the axes are dp, tp and pp";
    if (number.trim().getAsInteger(10, size) || size < 1)
      return error() << "'" << name << "' needs a positive size, as in " << name
                     << "=2";
    if (mesh.find(name))
      return error() << "'" << name << "' appears twice";
    if (size > kMaxRanks / mesh.getNumRanks())
      return error() << "more than " << kMaxRanks << " ranks";
    mesh.axes.push_back({StringAttr::get(loc.getContext(), name), size});
  }
  llvm::sort(mesh.axes, [](const Axis &a, const Axis &b) {
    return llvm::find(kOrder, a.name.getValue()) <
           llvm::find(kOrder, b.name.getValue());
  });
  return mesh;
}

std::optional<unsigned> Mesh::find(StringRef axis) const {
  for (auto [index, candidate] : llvm::enumerate(axes))
    if (candidate.name == axis)
      return index;
  return std::nullopt;
}

int64_t Mesh::getNumRanks() const {
  int64_t count = 1;
  for (const Axis &axis : axes)
    count = std::min(count * std::min(axis.size, kMaxRanks), kMaxRanks);
  return count;
}

int64_t Mesh::getSize(StringRef axis) const {
  std::optional<unsigned> index = find(axis);
  return index ? axes[*index].size : 1;
}

int64_t Mesh::getPosition(StringRef axis, int64_t rank) const {
  for (const Axis &candidate : llvm::reverse(axes)) {
    if (candidate.name == axis)
      return rank % candidate.size;
    rank /= candidate.size;
  }
  return 0;
}

Interval Mesh::getInterval(int64_t extent, ArrayRef<Split> splits,
                           int64_t rank) const {
  Interval held{0, extent};
  for (const Split &split : splits)
    held = takeChunk(held, split.chunk, getPosition(split.axis, rank));
  return held;
}

std::string Mesh::str() const {
  SmallVector<std::string> items;
  for (const Axis &axis : axes)
    if (axis.size > 1)
      items.push_back(axis.name.str() + "=" + std::to_string(axis.size));
  return llvm::join(items, ",");
}

} // namespace mlir::fp8
