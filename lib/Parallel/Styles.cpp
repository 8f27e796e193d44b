//===- Styles.cpp - Which layers are colwise, and which rowwise -----------===//

#include "Parallel/Styles.h"
#include "fp8/Dialect/Options.h"
#include "fp8/Dialect/Stages.h"
#include "llvm/ADT/StringSwitch.h"

namespace mlir::fp8 {

Style Styles::of(Operation *layer) const {
  return (isa<EmbeddingOp>(layer) ? embeddings : linears)
      .lookup(describeOrigin(layer));
}

/// Whether `weight` is, or is cast from, what the backward pass received.
static bool isReceived(Value weight) {
  Operation *op = weight.getDefiningOp();
  if (isa_and_nonnull<CastOp, ReshardOp>(op))
    return isReceived(op->getOperand(0));
  return isa_and_nonnull<BarrierOp>(op);
}

bool isLayer(Operation *op) {
  return isForwardLayer(op) && !isReceived(getWeight(op).get());
}

SmallVector<Operation *> getLayers(func::FuncOp func) {
  return llvm::filter_to_vector(llvm::make_pointer_range(func.front()),
                                isLayer);
}

OpOperand &getWeight(Operation *layer) {
  if (auto embedding = dyn_cast<EmbeddingOp>(layer))
    return embedding.getTableMutable();
  return cast<ProductOpInterface>(layer).getRhsMutable();
}

unsigned getWeightDim(Operation *layer, Style style) {
  return (style == Style::Rowwise) != isa<EmbeddingOp>(layer);
}

static bool isData(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  return argument && getArgumentPort(argument).isData();
}

BlockArgument findParam(Value value) {
  while (Operation *op = value.getDefiningOp()) {
    if (op->getNumOperands() == 0 ||
        isa<ReshardOp, ProductOpInterface, EmbeddingOp>(op))
      return {};
    value = op->getOperand(0);
  }
  auto argument = cast<BlockArgument>(value);
  return getArgumentPort(argument).isWeight ? argument : nullptr;
}

DimTrace traceGranule(Value weight, unsigned dim) {
  int64_t granule = 1;
  while (true) {
    DimTrace trace = traceDims({{weight, dim}}, granule, Spread::AcrossParts);
    granule *= trace.missingMultiple;
    // A granule that spans the dimension would leave it on one rank.
    if (trace.missingMultiple == 1 || granule >= getShape(weight)[dim])
      return trace;
  }
}

namespace {

/// Whether a traced dimension is one of an input, which arrives whole.
bool reachesInput(const DimTrace &trace) {
  return llvm::any_of(trace.chunks.keys(),
                      [](DimTrace::Dim dim) { return isData(dim.first); });
}

/// Whether a traced dimension is the depth of a head, which no rank can cut. So
/// it is for the projections of a single key head.
bool reachesDepth(const DimTrace &trace) {
  return llvm::any_of(trace.chunks.keys(), [](DimTrace::Dim dim) {
    return dim.second == AttentionOp::kDepth &&
           llvm::any_of(dim.first.getUsers(), llvm::IsaPred<AttentionOp>);
  });
}

bool dependsOnInput(Value value) {
  SetVector<Value> sources;
  sources.insert(value);
  // The set grows as the loop goes.
  for (size_t next = 0; next < sources.size(); ++next)
    if (Operation *op = sources[next].getDefiningOp())
      sources.insert_range(getAllOperands(op));
  return llvm::any_of(sources, isData);
}

/// Splits the tokens' embedding over the vocabulary, and a head that is tied to
/// it likewise. Each table that is split costs a sum over ranks, so those of
/// positions and segments stay whole.
void splitVocabulary(ArrayRef<Operation *> layers, Styles &styles) {
  auto getTied = [&](Operation *embedding) {
    BlockArgument table = findParam(getWeight(embedding).get());
    return llvm::filter_to_vector(layers, [&](Operation *layer) {
      return table && !isa<EmbeddingOp>(layer) &&
             findParam(getWeight(layer).get()) == table;
    });
  };
  auto candidates = llvm::filter_to_vector(layers, [](Operation *layer) {
    auto embedding = dyn_cast<EmbeddingOp>(layer);
    return embedding && dependsOnInput(embedding.getIds());
  });
  if (candidates.empty())
    return;
  auto getClaim = [&](Operation *embedding) {
    return std::pair(!getTied(embedding).empty(),
                     getShape(getWeight(embedding).get()).front());
  };
  Operation *tokens = *llvm::max_element(
      candidates, [&](auto *a, auto *b) { return getClaim(a) < getClaim(b); });
  styles.embeddings.try_emplace(describeOrigin(tokens), Style::Rowwise);
  for (Operation *head : getTied(tokens))
    styles.linears.try_emplace(describeOrigin(head), Style::Colwise);
}

/// If `first`'s output features can stay split until later layers sum over
/// them, makes all layers that produce them colwise and those rowwise.
void tryPairing(ArrayRef<Operation *> layers, ProductOpInterface first,
                StyleMap &styles) {
  DimTrace trace = traceGranule(first.getRhs(), 0);
  if (reachesDepth(trace))
    styles[first.getLayer()] = Style::Replicated;
  if (trace.isBlocked || reachesInput(trace))
    return;

  StyleMap pair;
  bool hasRowwise = false;
  for (Operation *layer : layers) {
    for (Style style : {Style::Colwise, Style::Rowwise}) {
      if (!trace.chunks.contains(
              {getWeight(layer).get(), getWeightDim(layer, style)}))
        continue;
      // An embedding, or layers that read and write it in turn, mark a residual
      // stream.
      std::string name = describeOrigin(layer);
      if (isa<EmbeddingOp>(layer) || styles.contains(name) ||
          pair.try_emplace(name, style).first->second != style ||
          (hasRowwise && style == Style::Colwise))
        return;
      hasRowwise |= style == Style::Rowwise;
    }
  }
  if (hasRowwise)
    for (const auto &entry : pair)
      styles[entry.getKey()] = entry.getValue();
}

Styles findStyles(ModuleOp module) {
  Styles styles;
  for (auto func : module.getOps<func::FuncOp>()) {
    SmallVector<Operation *> layers = getLayers(func);
    splitVocabulary(layers, styles);
    for (Operation *layer : layers)
      if (auto product = dyn_cast<ProductOpInterface>(layer);
          product && !styles.linears.contains(product.getLayer()))
        tryPairing(layers, product, styles.linears);
  }
  // On its own a layer is colwise, which needs no sum over ranks.
  for (StringRef layer : getLayerNames(module))
    styles.linears.try_emplace(layer, Style::Colwise);
  return styles;
}

} // namespace

FailureOr<Styles> chooseStyles(ModuleOp module, StringRef plan) {
  if (plan.trim() == "auto")
    return findStyles(module);

  SetVector<StringRef> names(llvm::from_range, getLayerNames(module));
  module.walk([&](EmbeddingOp op) { names.insert(op.getLayer()); });
  Location nowhere = UnknownLoc::get(module.getContext());
  StyleMap styles;
  for (StringRef item : splitList(plan)) {
    auto [pattern, name] = item.rsplit('=');
    auto style = llvm::StringSwitch<std::optional<Style>>(name.trim())
                     .Case("colwise", Style::Colwise)
                     .Case("rowwise", Style::Rowwise)
                     .Case("replicated", Style::Replicated)
                     .Default(std::nullopt);
    if (!style)
      return emitError(nowhere)
             << "plan: '" << item
             << "' is not LAYERS=colwise, LAYERS=rowwise or LAYERS=replicated";
    auto layers =
        matchLayers(names.getArrayRef(), pattern.trim(), "plan", nowhere);
    if (failed(layers))
      return failure();
    for (StringRef layer : *layers)
      styles[layer] = *style;
  }
  return Styles{styles, styles};
}

} // namespace mlir::fp8
