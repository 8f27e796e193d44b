//===- DeclareMesh.cpp - Writes the mesh into the module ------------------===//

#include "Parallel/DeclareMesh.h"

namespace mlir::fp8 {

static LogicalResult replaceMesh(ModuleOp module, ArrayRef<Mesh::Axis> axes) {
  SmallVector<Attribute> names;
  SmallVector<int64_t> sizes;
  for (const Mesh::Axis &axis : axes) {
    names.push_back(axis.name);
    sizes.push_back(axis.size);
  }
  for (auto func : module.getOps<func::FuncOp>())
    if (isLocal(func) && ShapedType::getNumElements(sizes) > 1)
      return emitError(func.getLoc())
             << "@" << func.getName() << " is partitioned for one rank already";

  for (MeshOp old : llvm::to_vector(module.getOps<MeshOp>()))
    old.erase();
  auto b = OpBuilder::atBlockBegin(module.getBody());
  MeshOp::create(b, module.getLoc(), b.getArrayAttr(names), sizes);
  return success();
}

LogicalResult declareMesh(ModuleOp module, StringRef text,
                          int64_t microbatches) {
  Location nowhere = UnknownLoc::get(module.getContext());
  FailureOr<Mesh> asked = Mesh::parse(text, nowhere);
  if (failed(asked))
    return failure();
  auto declared = module.getOps<MeshOp>();
  Mesh mesh = declared.empty() ? *asked : Mesh::of(module);
  if (!asked->getAxes().empty() && mesh.str() != asked->str())
    return (*declared.begin()).emitOpError()
           << "differs from the mesh asked for, '" << text << "'";

  int64_t most = Mesh::kMaxRanks / mesh.getNumRanks();
  if (microbatches < 1 || microbatches > most)
    return emitError(nowhere)
           << "microbatches: " << microbatches << " is not from 1 to " << most;
  SmallVector<Mesh::Axis> axes(mesh.getAxes());
  if (microbatches > 1)
    axes.insert(
        axes.begin(),
        {StringAttr::get(module.getContext(), kMicrobatchAxis), microbatches});
  else if (axes.empty() || !declared.empty())
    return success();
  return replaceMesh(module, axes);
}

} // namespace mlir::fp8
