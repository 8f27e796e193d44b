//===- Styles.cpp - Which layers are colwise, and which rowwise -----------===//

#include "Parallel/Styles.h"
#include "fp8/Dialect/Options.h"
#include "llvm/ADT/StringSwitch.h"

namespace mlir::fp8 {

SmallVector<ProductOpInterface> getForwardProducts(func::FuncOp func) {
  return llvm::filter_to_vector(func.getOps<ProductOpInterface>(),
                                [](ProductOpInterface op) {
                                  return op.getProduct() == Product::Forward;
                                });
}

DimTrace traceGranule(Value weight, unsigned dim) {
  int64_t granule = 1;
  while (true) {
    DimTrace trace = traceDims({{weight, dim}}, granule);
    granule *= trace.missingMultiple;
    // A granule that spans the dimension would leave it on one rank.
    if (trace.missingMultiple == 1 || granule >= getShape(weight)[dim])
      return trace;
  }
}

namespace {

/// Whether a traced dimension is one of an input, which arrives whole.
bool reachesInput(func::FuncOp func, const DimTrace &trace) {
  return llvm::any_of(trace.chunks.keys(), [&](DimTrace::Dim dim) {
    auto argument = dyn_cast<BlockArgument>(dim.first);
    return argument &&
           getArgumentPort(func, argument.getArgNumber()).role == Role::Input;
  });
}

/// If `first`'s output features can stay split until later layers sum over
/// them, makes all layers that produce them colwise and those rowwise.
void tryPairing(func::FuncOp func, ProductOpInterface first, StyleMap &styles) {
  DimTrace trace = traceGranule(first.getRhs(), 0);
  if (trace.isBlocked || reachesInput(func, trace))
    return;

  StyleMap pair;
  bool hasRowwise = false;
  for (ProductOpInterface op : getForwardProducts(func)) {
    for (Style style : {Style::Colwise, Style::Rowwise}) {
      if (!trace.chunks.contains({op.getRhs(), getWeightDim(style)}))
        continue;
      // Layers that read and write it in turn mark a residual stream.
      if (styles.contains(op.getLayer()) ||
          pair.try_emplace(op.getLayer(), style).first->second != style ||
          (hasRowwise && style == Style::Colwise))
        return;
      hasRowwise |= style == Style::Rowwise;
    }
  }
  if (hasRowwise)
    for (const auto &entry : pair)
      styles[entry.getKey()] = entry.getValue();
}

StyleMap findStyles(ModuleOp module) {
  StyleMap styles;
  for (auto func : module.getOps<func::FuncOp>())
    for (ProductOpInterface op : getForwardProducts(func))
      if (!styles.contains(op.getLayer()))
        tryPairing(func, op, styles);
  // On its own a layer is colwise, which needs no sum over ranks.
  for (StringRef layer : getLayerNames(module))
    styles.try_emplace(layer, Style::Colwise);
  return styles;
}

} // namespace

FailureOr<StyleMap> chooseStyles(ModuleOp module, StringRef plan) {
  if (plan.trim() == "auto")
    return findStyles(module);

  StyleMap styles;
  for (StringRef item : splitList(plan)) {
    auto [pattern, name] = item.rsplit('=');
    auto style = llvm::StringSwitch<std::optional<Style>>(name.trim())
                     .Case("colwise", Style::Colwise)
                     .Case("rowwise", Style::Rowwise)
                     .Case("replicated", Style::Replicated)
                     .Default(std::nullopt);
    if (!style)
      return emitError(UnknownLoc::get(module.getContext()))
             << "plan: '" << item
             << "' is not LAYERS=colwise, LAYERS=rowwise or LAYERS=replicated";
    auto layers = matchLayers(module, pattern.trim(), "plan");
    if (failed(layers))
      return failure();
    for (StringRef layer : *layers)
      styles[layer] = *style;
  }
  return styles;
}

} // namespace mlir::fp8
