//===- AddOptimizer.cpp - Turns gradients into the weights' next values ---===//

#include "Autodiff/Precision.h"
#include "Autodiff/UpdateRules.h"
#include "Autodiff/Verdict.h"
#include "Dialect/Trained.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_ADDOPTIMIZER
#include "fp8/Passes.h.inc"

namespace {

struct Trained {
  BlockArgument weight;
  Value gradient;
  int64_t group;
};

/// Removes the results that are gradients of weights.
SmallVector<Trained> takeGradients(func::FuncOp func) {
  SmallVector<Trained> trained;
  Operation *terminator = func.front().getTerminator();
  BitVector taken(func.getNumResults());
  for (unsigned index : llvm::seq(func.getNumResults())) {
    BlockArgument weight = findGradientSource(func, index);
    if (!weight || !func.getArgAttr(weight.getArgNumber(), attr::kWeight))
      continue;
    auto group =
        func.getArgAttrOfType<IntegerAttr>(weight.getArgNumber(), attr::kGroup);
    trained.push_back({weight, terminator->getOperand(index),
                       group ? group.getValue().getSExtValue() : 0});
    taken.set(index);
  }
  terminator->eraseOperands(taken);
  (void)func.eraseResults(taken);
  return trained;
}

class StepBuilder {
public:
  StepBuilder(func::FuncOp func, const UpdateRule &rule)
      : func(func), rule(rule),
        b(NameLoc::get(StringAttr::get(func.getContext(), "optimizer"),
                       func.getLoc()),
          func.front().getTerminator()) {}

  void run(ArrayRef<Trained> trained, double maxNorm) {
    verdict = judgeStep(
        b, func, llvm::map_to_vector(trained, std::mem_fn(&Trained::gradient)),
        maxNorm);
    int64_t groups = 0;
    for (const Trained &each : trained)
      groups = std::max(groups, each.group + 1);
    deriveFactors(verdict.steps, groups);
    for (const Trained &each : trained)
      update(each);
  }

private:
  void deriveFactors(Value steps, int64_t groups) {
    auto type = RankedTensorType::get(groups, b.getF64Type());
    SmallVector<Access> inputs{{steps, AffineMap::get(1, 0, b.getContext())}};
    SmallVector<StringRef> settings(rule.settings);
    if (!rule.moments.empty())
      settings.push_back("missed");
    for (StringRef setting : settings) {
      BlockArgument input =
          appendArgument(func, type, Role::Input, "optimizer." + setting);
      func.setArgAttr(input.getArgNumber(), attr::kSharding,
                      ShardingAttr::get(b.getContext(), 1));
      inputs.emplace_back(input);
    }
    // Each factor is an op of its own, from which the others' code is dropped.
    for (size_t count = 1; factors.size() < count;)
      factors.push_back(
          createMap(b, type, inputs, [&](LocBuilder &b, ValueRange in) {
            Value step = arith::SIToFPOp::create(
                b, b.getF64Type(),
                arith::AddIOp::create(b, in[0],
                                      arith::ConstantIntOp::create(b, 1, 64)));
            if (!rule.moments.empty())
              step = arith::SubFOp::create(b, step, in.back());
            SmallVector<Value> all =
                rule.derive(b, in.slice(1, rule.settings.size()), step);
            count = all.size();
            return all[factors.size()];
          }));
  }

  /// One op that reads the weight and its moments as its initial values, and so
  /// runs in place.
  void update(const Trained &trained) {
    Port port = getArgumentPort(trained.weight);
    b.setLoc(NameLoc::get(b.getStringAttr(port.name), func.getLoc()));
    SmallVector<Value> states{trained.weight};
    for (StringRef moment : rule.moments)
      states.push_back(appendArgument(func, port.type, Role::State,
                                      port.name + "." + moment));

    unsigned rank = port.type.getRank();
    AffineMap identity = b.getMultiDimIdentityMap(rank);
    SmallVector<Value> inputs(factors);
    SmallVector<AffineMap> maps(
        factors.size(),
        AffineMap::get(rank, 0, b.getAffineConstantExpr(trained.group)));
    for (Value scalar : {verdict.isTaken, verdict.clipping})
      if (scalar) {
        inputs.push_back(scalar);
        maps.push_back(AffineMap::get(rank, 0, b.getContext()));
      }
    inputs.push_back(trained.gradient);
    maps.append(states.size() + 1, identity);

    auto op = linalg::GenericOp::create(
        b, ValueRange(states).getTypes(), inputs, states, maps,
        SmallVector<utils::IteratorType>(rank, utils::IteratorType::parallel),
        [&](OpBuilder &nested, Location loc, ValueRange in) {
          LocBuilder body(loc, nested);
          linalg::YieldOp::create(body, updateElement(body, in));
        });
    for (auto [state, next] : llvm::zip(states, op.getResults()))
      appendResult(func, next, Role::State,
                   getArgumentPort(cast<BlockArgument>(state)).name);
  }

  SmallVector<Value> updateElement(LocBuilder &b, ValueRange in) {
    ValueRange old = in.take_back(rule.moments.size() + 1);
    Type type = old.front().getType();
    auto shared =
        llvm::map_to_vector(in.take_front(factors.size()), [&](Value factor) {
          return convertFloat(b, factor, type);
        });
    SmallVector<Value> element(in.take_back(old.size() + 1));
    if (verdict.clipping)
      element[0] = arith::MulFOp::create(
          b, element[0], convertFloat(b, in[factors.size() + 1], type));
    SmallVector<Value> next = rule.update(b, shared, element);
    for (auto [value, before] : llvm::zip(next, old))
      value = arith::SelectOp::create(b, in[factors.size()], value, before);
    return next;
  }

  func::FuncOp func;
  const UpdateRule &rule;
  LocBuilder b;
  /// Each has an element for each group.
  SmallVector<Value> factors;
  Verdict verdict;
};

struct AddOptimizer : impl::AddOptimizerBase<AddOptimizer> {
  using AddOptimizerBase::AddOptimizerBase;

  void runOnOperation() override {
    Location nowhere = UnknownLoc::get(&getContext());
    if (clipGradNorm < 0 || std::isnan(clipGradNorm)) {
      emitError(nowhere, "clip-grad-norm must be a positive number");
      return signalPassFailure();
    }
    bool takesStep = optimizer != "none";
    const UpdateRule *rule =
        takesStep ? findUpdateRule(optimizer, nowhere) : nullptr;
    if (takesStep && !rule)
      return signalPassFailure();
    if (takesStep)
      getOperation()->setAttr(attr::kOptimizer,
                              StringAttr::get(&getContext(), optimizer));

    for (auto func : getOperation().getOps<func::FuncOp>()) {
      // One without a gradient is state too: a sibling program may train it.
      for (BlockArgument argument : func.getArguments())
        if (func.getArgAttr(argument.getArgNumber(), attr::kWeight) ||
            isTrainable(argument))
          changeRole(argument, Role::State);
      if (SmallVector<Trained> trained = takeGradients(func);
          takesStep && !trained.empty())
        StepBuilder(func, *rule).run(trained, clipGradNorm);
    }
  }
};

} // namespace
} // namespace mlir::fp8
