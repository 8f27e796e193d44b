//===- History.cpp - The amax histories of delayed scaling ----------------===//

#include "Quantize/History.h"
#include "fp8/Dialect/Analysis.h"

namespace mlir::fp8 {

/// The one element of `tensor`, at each point of `rank` loops.
static Access accessSingle(Value tensor, unsigned rank) {
  MLIRContext *context = tensor.getContext();
  SmallVector<AffineExpr> origin(getShape(tensor).size(),
                                 getAffineConstantExpr(0, context));
  return {tensor, AffineMap::get(rank, 0, origin, context)};
}

static Value createOverallAmax(LocBuilder &b, Value tensor) {
  if (getNumElements(tensor) == 1)
    return tensor;
  return AmaxOp::create(
      b, tensor, SmallVector<int64_t>(getShape(tensor).size(), kWholeDim));
}

static Value isFiniteAmax(LocBuilder &b, Value amax) {
  return arith::CmpFOp::create(
      b, arith::CmpFPredicate::OLT, amax,
      createF32(b, std::numeric_limits<float>::infinity()));
}

Histories::Histories(func::FuncOp func)
    : func(func), backward(findDependents(func, llvm::IsaPred<BarrierOp>)) {}

size_t Histories::find(LinearOp op, bool isGradient, Value tensor,
                       int64_t length) {
  std::string name =
      (op.getLayer() + (isGradient ? ".grad" : ".input") + "_amax_history")
          .str();
  if (auto named = byName.find(name); named != byName.end())
    return named->second;
  auto [shared, isNew] =
      byTensor.try_emplace({tensor, isGradient}, histories.size());
  if (isNew) {
    auto type =
        RankedTensorType::get(length, Float32Type::get(op.getContext()));
    BlockArgument state = appendArgument(func, type, Role::State, name);
    func.setArgAttr(state.getArgNumber(), attr::kSharding,
                    ShardingAttr::get(op.getContext(), 1));
    histories.push_back({state});
  }
  return byName[name] = shared->second;
}

Value Histories::delay(LocBuilder &b, LinearOp op, bool isLhs, Value amax,
                       int64_t length) {
  bool isGradient = isLhs && op.getProduct() != Product::Forward;
  Value tensor = amax.getDefiningOp<AmaxOp>().getInput();
  History &history = histories[find(op, isGradient, tensor, length)];
  // An input that the backward pass sees again is scaled as it was the first
  // time, and is not recorded twice.
  bool isSeenAgain = !isGradient && backward.contains(tensor.getDefiningOp());
  Value past = history.state;
  if (isSeenAgain)
    past = BarrierOp::create(b, past);
  else if (op.getProduct() != Product::WeightGrad || isGradient)
    history.amaxes.push_back(createOverallAmax(b, amax));

  // An empty history scales dynamically. So does a tensor that is not finite,
  // whose infinities would otherwise saturate unseen.
  return createMap(
      b, getTensorType(amax),
      {amax, accessSingle(createOverallAmax(b, past), getShape(amax).size())},
      [](LocBuilder &b, ValueRange in) {
        Value hasPast = arith::CmpFOp::create(b, arith::CmpFPredicate::OGT,
                                              in[1], createF32(b, 0));
        return arith::SelectOp::create(
            b, arith::AndIOp::create(b, hasPast, isFiniteAmax(b, in[0])), in[1],
            in[0]);
      });
}

/// Whether `func` holds weights as state, but takes no step.
static bool onlyEvaluates(func::FuncOp func) {
  return !func->getParentOp()->hasAttr(attr::kOptimizer) &&
         llvm::any_of(getPorts(func), [](const Port &port) {
           return port.isWeight && port.role == Role::State;
         });
}

void Histories::advance() {
  if (histories.empty() || onlyEvaluates(func))
    return;
  for (auto &[state, amaxes] : histories) {
    if (amaxes.empty())
      continue;
    std::string name = getArgumentPort(state).name;
    LocBuilder b(NameLoc::get(StringAttr::get(func.getContext(), name)),
                 func.front().getTerminator());
    SmallVector<Access> inputs{state};
    for (Value amax : amaxes)
      inputs.push_back(accessSingle(amax, 1));
    Value next = createMap(
        b, getTensorType(state), inputs, [&](LocBuilder &b, ValueRange in) {
          Value newest = in[1];
          for (Value amax : in.drop_front(2))
            newest = arith::MaximumFOp::create(b, newest, amax);
          Value age = linalg::IndexOp::create(b, 0), one = createIndex(b, 1);
          Value younger = arith::SubIOp::create(
              b, arith::MaxUIOp::create(b, age, one), one);
          Value shifted = arith::SelectOp::create(
              b, arith::CmpIOp::create(b, arith::CmpIPredicate::ult, age, one),
              newest, tensor::ExtractOp::create(b, state, younger));
          // One overflow must not spoil the steps after it.
          return arith::SelectOp::create(b, isFiniteAmax(b, newest), shifted,
                                         in[0]);
        });
    appendResult(func, next, Role::State, name);
  }
}

} // namespace mlir::fp8
