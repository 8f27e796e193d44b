//===- Options.cpp - Option values that several stages read ---------------===//

#include "fp8/Dialect/Options.h"
#include "fp8/Dialect/Program.h"
#include "llvm/Support/GlobPattern.h"

namespace mlir::fp8 {

SmallVector<StringRef> splitList(StringRef list) {
  SmallVector<StringRef> items;
  for (StringRef item : llvm::split(list, ','))
    if (!item.trim().empty())
      items.push_back(item.trim());
  return items;
}

SmallVector<StringRef> getLayerNames(ModuleOp module) {
  SetVector<StringRef> names;
  module.walk([&](ProductOpInterface op) { names.insert(op.getLayer()); });
  return SmallVector<StringRef>(names.getArrayRef());
}

FailureOr<SmallVector<StringRef>> matchLayers(ArrayRef<StringRef> layers,
                                              StringRef pattern,
                                              StringRef option, Location loc) {
  // A name may hold characters that a glob would read as its own.
  if (const StringRef *exact = llvm::find(layers, pattern);
      exact != layers.end())
    return SmallVector<StringRef>{*exact};

  auto error = [&] { return emitError(loc) << option << ": "; };
  llvm::Expected<llvm::GlobPattern> glob = llvm::GlobPattern::create(pattern);
  if (!glob)
    return error() << "'" << pattern << "': " << toString(glob.takeError());
  auto matches = llvm::filter_to_vector(
      layers, [&](StringRef layer) { return glob->match(layer); });
  if (!matches.empty())
    return SmallVector<StringRef>(matches);

  constexpr size_t kListed = 12;
  return error() << "no layer matches '" << pattern << "'; the layers are ["
                 << llvm::join(layers.take_front(kListed), ", ")
                 << (layers.size() > kListed ? ", ...]" : "]");
}

std::optional<StringRef> findPath(Operation *op) {
  if (auto name = op->getLoc()->findInstanceOf<NameLoc>())
    return name.getName().getValue();
  if (auto product = dyn_cast<ProductOpInterface>(op))
    return product.getLayer();
  if (auto embedding = dyn_cast<EmbeddingOp>(op))
    return embedding.getLayer();
  return std::nullopt;
}

SmallVector<StringRef> getAncestors(StringRef path) {
  SmallVector<StringRef> ancestors{""};
  for (size_t end : llvm::seq<size_t>(1, path.size() + 1))
    if (end == path.size() || path[end] == '.')
      ancestors.push_back(path.take_front(end));
  return ancestors;
}

FailureOr<Target> Target::parse(StringRef name, Location loc) {
  for (unsigned capability : {0, 89, 90, 100})
    if (Target{capability}.str() == name)
      return Target{capability};
  return emitError(loc) << "unknown target '" << name
                        << "'; the targets are cpu, sm_89, sm_90 and sm_100";
}

FailureOr<Target> Target::of(ModuleOp module) {
  auto name = module->getAttrOfType<StringAttr>(attr::kTarget);
  if (!name)
    return emitError(module.getLoc(),
                     "the module has no target; legalize its matmuls first");
  return parse(name, module.getLoc());
}

std::string Target::str() const {
  return isGpu() ? "sm_" + std::to_string(computeCapability) : "cpu";
}

} // namespace mlir::fp8
