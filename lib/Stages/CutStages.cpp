//===- CutStages.cpp - Cuts the forward pass into pipeline stages ---------===//
//
// No choice here looks at the size of an activation. So programs for all
// shapes, and those that train or evaluate, give each stage the same weights
// and state.
//
//===----------------------------------------------------------------------===//

#include "Stages/Balance.h"
#include "Stages/Handoffs.h"
#include "fp8/Dialect/Options.h"
#include "fp8/Passes.h"

#include <set>

namespace mlir::fp8 {

#define GEN_PASS_DEF_CUTSTAGES
#include "fp8/Passes.h.inc"

namespace {

/// For each stage after the first, the position of its first op.
using Cuts = SmallVector<size_t>;

/// The layers of a function and all that derives from them, in order.
class Trunk {
public:
  explicit Trunk(func::FuncOp func) {
    Homes homes(func);
    DenseMap<Value, size_t> lastUse;
    for (Operation &op : func.front().without_terminator()) {
      if (!homes.of(&op))
        continue;
      for (Value operand : getAllOperands(&op))
        lastUse[operand] = ops.size();
      if (isForwardLayer(&op))
        layers.push_back(ops.size());
      ops.push_back(&op);
    }
    crossing.resize(ops.size());
    for (auto [position, op] : llvm::enumerate(ops))
      for (Value result : op->getResults())
        for (size_t cut = position + 1; cut <= lastUse.lookup(result); ++cut)
          ++crossing[cut];
  }

  /// The first of the cuts that send fewest tensors, after the op at `after`
  /// and not after the one at `before`.
  size_t findNarrowest(size_t after, size_t before) const {
    return std::min_element(&crossing[after + 1], &crossing[before] + 1) -
           crossing.data();
  }

  size_t findCutBeforeLayer(size_t index) const {
    return index == 0 ? 0 : findNarrowest(layers[index - 1], layers[index]);
  }

  SmallVector<Operation *> ops;
  /// Positions in `ops`.
  SmallVector<size_t> layers;
  /// How many tensors a cut just before each op would send.
  SmallVector<int64_t> crossing;
};

/// A product costs each token a multiplication for each weight.
FailureOr<Cuts> cutEvenly(const Trunk &trunk, int64_t stages, Location loc) {
  if (std::ssize(trunk.layers) < stages)
    return emitError(loc) << "pp=" << stages
                          << " needs a linear layer or an embedding for each "
                             "stage, and the model has "
                          << trunk.layers.size();
  SmallVector<LayerLoad> loads;
  for (auto [index, position] : llvm::enumerate(trunk.layers)) {
    auto product = dyn_cast<ProductOpInterface>(trunk.ops[position]);
    loads.push_back({product ? getNumElements(product.getRhs()) : 0,
                     trunk.crossing[trunk.findCutBeforeLayer(index)]});
  }
  return Cuts(llvm::map_range(balanceStages(loads, stages), [&](size_t layer) {
    return trunk.findCutBeforeLayer(layer);
  }));
}

/// The one of `modules` that `name` spells, whole or as its last parts.
FailureOr<StringRef> findModule(ArrayRef<StringRef> modules, StringRef name,
                                Location loc) {
  auto matches = llvm::filter_to_vector(modules, [&](StringRef path) {
    return path.consume_back(name) && path.ends_with(".");
  });
  if (llvm::is_contained(modules, name) || matches.empty()) {
    auto named = matchLayers(modules, name, "split-at", loc);
    if (failed(named))
      return failure();
    matches = *named;
  }
  if (matches.size() > 1)
    return emitError(loc) << "split-at: '" << name << "' could be '"
                          << matches[0] << "' or '" << matches[1] << "'";
  return matches.front();
}

FailureOr<Cuts> cutAt(const Trunk &trunk, ArrayRef<StringRef> names,
                      Location loc) {
  // An op without a path may go with either of its neighbours.
  llvm::MapVector<StringRef, size_t> starts;
  std::optional<size_t> previous;
  for (auto [position, op] : llvm::enumerate(trunk.ops))
    if (std::optional<StringRef> path = findPath(op)) {
      auto ancestors = getAncestors(*path);
      for (StringRef module : llvm::drop_begin(ancestors))
        starts.try_emplace(
            module, previous ? trunk.findNarrowest(*previous, position) : 0);
      previous = position;
    }

  // An error lists the first few, and blocks are the likeliest to be meant.
  auto modules = llvm::to_vector(starts.keys());
  llvm::stable_sort(modules, [](StringRef a, StringRef b) {
    return a.count('.') < b.count('.');
  });
  Cuts cuts;
  for (StringRef name : names) {
    FailureOr<StringRef> module = findModule(modules, name, loc);
    if (failed(module))
      return failure();
    if (starts[*module] <= (cuts.empty() ? 0 : cuts.back()))
      return emitError(loc)
             << "split-at: '" << name << "' leaves nothing for stage "
             << cuts.size() << "; name where each later stage starts, in the "
             << "order that the model runs";
    cuts.push_back(starts[*module]);
  }
  return cuts;
}

/// Keeps layers on the stages that `known` gives them, as far as their order
/// allows.
Cuts cutAlike(const Trunk &trunk, const llvm::StringMap<size_t> &known) {
  Cuts cuts;
  for (auto [index, position] : llvm::enumerate(trunk.layers))
    while (cuts.size() < known.lookup(describeOrigin(trunk.ops[position])))
      cuts.push_back(trunk.findCutBeforeLayer(index));
  return cuts;
}

size_t getStageAt(const Cuts &cuts, size_t position) {
  return llvm::upper_bound(cuts, position) - cuts.begin();
}

void insertHandoffs(const Trunk &trunk, const Cuts &cuts) {
  Handoffs handoffs;
  for (auto [position, op] : llvm::enumerate(trunk.ops)) {
    auto stage = static_cast<int64_t>(getStageAt(cuts, position));
    handoffs.bringOperands(op, stage);
    // A layer that reads only inputs gets them by way of stage 0, which is
    // what gives it another home.
    if (handoffs.homes.add(op) != stage) {
      handoffs.bring(op->getOpOperand(isa<EmbeddingOp>(op) ? 1 : 0), op, 0,
                     stage);
      handoffs.homes.set(op, stage);
    }
  }
}

/// An output that is asked for whole on every rank is wanted on every stage.
void spreadWholeOutputs(func::FuncOp func, int64_t stages) {
  for (unsigned index : llvm::seq(func.getNumResults()))
    if (Port port = getResultPort(func, index);
        port.role == Role::Output && !port.stages && port.sharding &&
        port.sharding.getSplits().empty())
      func.setResultAttr(index, attr::kStages,
                         Builder(func).getDenseI64ArrayAttr(
                             llvm::to_vector(llvm::seq(stages))));
}

struct CutStages : impl::CutStagesBase<CutStages> {
  using CutStagesBase::CutStagesBase;

  void runOnOperation() override {
    if (failed(run(getOperation())))
      signalPassFailure();
  }

  LogicalResult run(ModuleOp module) {
    Location nowhere = UnknownLoc::get(&getContext());
    FailureOr<Mesh> asked = Mesh::parse(mesh, nowhere);
    if (failed(asked))
      return failure();
    int64_t stages = (asked->getAxes().empty() ? Mesh::of(module) : *asked)
                         .getSize(kStageAxis);
    SmallVector<StringRef> names = splitList(splitAt);
    if (!names.empty() && std::ssize(names) + 1 != stages)
      return emitError(nowhere) << "split-at makes " << names.size() + 1
                                << " stages, but the mesh has pp=" << stages;

    auto funcs = llvm::to_vector(module.getOps<func::FuncOp>());
    if (module->hasAttr(attr::kStageCount) || llvm::any_of(funcs, isLocal)) {
      if (!names.empty())
        return emitError(nowhere, "the input has its stages already, so "
                                  "--split-at cannot apply");
      return success();
    }
    if (stages == 1 || funcs.empty())
      return success();
    for (func::FuncOp func : funcs)
      if (!func.getOps<BarrierOp>().empty())
        return emitError(func.getLoc())
               << "@" << func.getName()
               << " is differentiated already, and cannot be cut into stages";

    std::stable_partition(funcs.begin(), funcs.end(), [](func::FuncOp func) {
      return getEntryName(func) == "main";
    });
    Trunk main(funcs.front());
    FailureOr<Cuts> cuts = names.empty() ? cutEvenly(main, stages, nowhere)
                                         : cutAt(main, names, nowhere);
    if (failed(cuts))
      return failure();
    llvm::StringMap<size_t> known;
    std::set<std::pair<bool, std::string>> reported;
    for (size_t position : main.layers) {
      Operation *layer = main.ops[position];
      size_t stage = getStageAt(*cuts, position);
      known.try_emplace(describeOrigin(layer), stage);
      // A head may share its name with an embedding, which is listed apart.
      if (reported.emplace(isa<EmbeddingOp>(layer), describeOrigin(layer))
              .second)
        reportLayer(layer, "stage", std::to_string(stage));
    }
    for (func::FuncOp func : funcs) {
      Trunk trunk(func);
      insertHandoffs(trunk,
                     func == funcs.front() ? *cuts : cutAlike(trunk, known));
      spreadWholeOutputs(func, stages);
    }
    module->setAttr(attr::kStageCount,
                    Builder(module).getI64IntegerAttr(stages));
    return success();
  }
};

} // namespace
} // namespace mlir::fp8
