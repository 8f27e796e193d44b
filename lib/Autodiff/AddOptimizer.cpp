//===- AddOptimizer.cpp - Turns gradients into the weights' next values ---===//
//
// The norm of all gradients comes first. It is one number for the whole mesh,
// so when it is not finite every rank skips the step.
//
//===----------------------------------------------------------------------===//

#include "Autodiff/Precision.h"
#include "Autodiff/UpdateRules.h"
#include "fp8/Dialect/Stages.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_ADDOPTIMIZER
#include "fp8/Passes.h.inc"

namespace {

/// The most tensors that one kernel adds up.
constexpr size_t kMostAddends = 64;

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
    std::string name = getResultPort(func, index).name;
    StringRef stem = name;
    BlockArgument weight =
        stem.consume_back(".grad") ? findArgument(func, stem) : nullptr;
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
    Value norm = computeNorm(trained);
    Value steps = decide(norm);
    appendResult(func, norm, Role::Output, "optimizer.grad_norm");
    if (maxNorm > 0)
      clipping = computeClipping(norm, maxNorm);
    int64_t groups = 0;
    for (const Trained &each : trained)
      groups = std::max(groups, each.group + 1);
    deriveFactors(steps, groups);
    for (const Trained &each : trained)
      update(each);
  }

private:
  RankedTensorType getScalarType(Type element) {
    return RankedTensorType::get({}, element);
  }

  Value sumAll(Value tensor, Type type, ElementFn term) {
    Value terms =
        createMap(b, getTensorType(tensor).clone(type), {tensor}, term);
    return createReduce(
        b, terms, createFill(b, {}, b.getZeroAttr(type)),
        llvm::to_vector(llvm::seq(getTensorType(tensor).getRank())),
        arith::AtomicRMWKind::addf);
  }

  Value addUp(ArrayRef<Value> scalars) {
    if (scalars.size() > kMostAddends)
      return addUp({addUp(scalars.take_front(scalars.size() / 2)),
                    addUp(scalars.drop_front(scalars.size() / 2))});
    return createMap(b, getTensorType(scalars.front()),
                     llvm::to_vector_of<Access>(scalars),
                     [](LocBuilder &b, ValueRange in) {
                       Value sum = in.front();
                       for (Value next : in.drop_front())
                         sum = arith::AddFOp::create(b, sum, next);
                       return sum;
                     });
  }

  Value computeNorm(ArrayRef<Trained> trained) {
    Type f32 = b.getF32Type();
    // Each pipeline stage adds up its own, and so has one number to send.
    Homes homes(func);
    llvm::MapVector<int64_t, SmallVector<Value>> squares;
    for (const Trained &each : trained)
      squares[homes.of(each.gradient).value_or(0)].push_back(
          sumAll(each.gradient, f32, [&](LocBuilder &b, ValueRange in) {
            Value element = convertFloat(b, in[0], f32);
            return arith::MulFOp::create(b, element, element);
          }));
    auto sums = llvm::map_to_vector(
        squares.values(), [&](ArrayRef<Value> own) { return addUp(own); });
    return createMap(b, getScalarType(f32),
                     {sums.size() > 1 ? addUp(sums) : sums.front()},
                     [](LocBuilder &b, ValueRange in) {
                       return math::SqrtOp::create(b, in[0]);
                     });
  }

  /// How many elements of the outputs marked as faults are true.
  Value countFaults() {
    Type f32 = b.getF32Type();
    SmallVector<Value> counts{createFill(b, {}, b.getF32FloatAttr(0))};
    for (OpOperand &result : func.front().getTerminator()->getOpOperands())
      if (func.getResultAttr(result.getOperandNumber(), attr::kFault))
        counts.push_back(
            sumAll(result.get(), f32, [&](LocBuilder &b, ValueRange in) {
              return arith::UIToFPOp::create(b, f32, in[0]);
            }));
    return addUp(counts);
  }

  /// Adds state that counts the calls in which `condition` holds, and returns
  /// its old value.
  Value addCounter(StringRef name, Value condition) {
    RankedTensorType type = getScalarType(b.getI64Type());
    Value count = appendArgument(func, type, Role::State, name);
    Value next = createMap(
        b, type, {count, condition}, [](LocBuilder &b, ValueRange in) {
          return arith::AddIOp::create(
              b, in[0], arith::ExtUIOp::create(b, b.getI64Type(), in[1]));
        });
    appendResult(func, next, Role::State, name);
    return count;
  }

  /// Sets `isTaken`, and returns the number of steps taken before this one.
  Value decide(Value norm) {
    Value faults = countFaults();
    auto compareNorm = [&](arith::CmpFPredicate predicate) {
      return createMap(
          b, getScalarType(b.getI1Type()), {norm, faults},
          [&](LocBuilder &b, ValueRange in) {
            Value isSound = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ,
                                                  in[1], createF32(b, 0));
            Value infinity =
                createF32(b, std::numeric_limits<float>::infinity());
            return arith::AndIOp::create(
                b, isSound,
                arith::CmpFOp::create(b, predicate, in[0], infinity));
          });
    };
    isTaken = compareNorm(arith::CmpFPredicate::OLT);
    Value steps = addCounter("optimizer.step", isTaken);
    addCounter("optimizer.skipped", compareNorm(arith::CmpFPredicate::UGE));
    return steps;
  }

  /// As torch.nn.utils.clip_grad_norm_ has it.
  Value computeClipping(Value norm, float maxNorm) {
    return createMap(
        b, getTensorType(norm), {norm}, [&](LocBuilder &b, ValueRange in) {
          Value padded = arith::AddFOp::create(b, in[0], createF32(b, 1e-6f));
          Value ratio = arith::DivFOp::create(b, createF32(b, maxNorm), padded);
          return arith::MinimumFOp::create(b, ratio, createF32(b, 1));
        });
  }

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
    for (Value scalar : {isTaken, clipping})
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
    if (clipping)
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
  /// The first has an element for each group. `clipping` may be null.
  SmallVector<Value> factors;
  Value isTaken, clipping;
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
