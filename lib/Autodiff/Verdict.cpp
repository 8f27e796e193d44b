//===- Verdict.cpp - Whether a step is taken, and how far -----------------===//
//
// The norm of all gradients is one number for the whole mesh, so when it is not
// finite every rank skips the step.
//
//===----------------------------------------------------------------------===//

#include "Autodiff/Verdict.h"
#include "fp8/Dialect/Stages.h"

namespace mlir::fp8 {
namespace {

/// The most tensors that one kernel adds up.
constexpr size_t kMostAddends = 64;

RankedTensorType getScalarType(Type element) {
  return RankedTensorType::get({}, element);
}

Value sumAll(LocBuilder &b, Value tensor, Type type, ElementFn term) {
  Value terms = createMap(b, getTensorType(tensor).clone(type), {tensor}, term);
  return createReduce(
      b, terms, createFill(b, {}, b.getZeroAttr(type)),
      llvm::to_vector(llvm::seq(getTensorType(tensor).getRank())),
      arith::AtomicRMWKind::addf);
}

Value addUp(LocBuilder &b, ArrayRef<Value> scalars) {
  if (scalars.size() > kMostAddends)
    return addUp(b, {addUp(b, scalars.take_front(scalars.size() / 2)),
                     addUp(b, scalars.drop_front(scalars.size() / 2))});
  return createMap(b, getTensorType(scalars.front()),
                   llvm::to_vector_of<Access>(scalars),
                   [](LocBuilder &b, ValueRange in) {
                     Value sum = in.front();
                     for (Value next : in.drop_front())
                       sum = arith::AddFOp::create(b, sum, next);
                     return sum;
                   });
}

Value computeNorm(LocBuilder &b, func::FuncOp func, ArrayRef<Value> gradients) {
  Type f32 = b.getF32Type();
  // Each pipeline stage adds up its own, and so has one number to send.
  Homes homes(func);
  llvm::MapVector<int64_t, SmallVector<Value>> squares;
  for (Value gradient : gradients)
    squares[homes.of(gradient).value_or(0)].push_back(
        sumAll(b, gradient, f32, [&](LocBuilder &b, ValueRange in) {
          Value element = convertFloat(b, in[0], f32);
          return arith::MulFOp::create(b, element, element);
        }));
  auto sums = llvm::map_to_vector(
      squares.values(), [&](ArrayRef<Value> own) { return addUp(b, own); });
  return createMap(b, getScalarType(f32),
                   {sums.size() > 1 ? addUp(b, sums) : sums.front()},
                   [](LocBuilder &b, ValueRange in) {
                     return math::SqrtOp::create(b, in[0]);
                   });
}

/// How many elements of the outputs marked as faults are true.
Value countFaults(LocBuilder &b, func::FuncOp func) {
  Type f32 = b.getF32Type();
  SmallVector<Value> counts{createFill(b, {}, b.getF32FloatAttr(0))};
  for (OpOperand &result : func.front().getTerminator()->getOpOperands())
    if (func.getResultAttr(result.getOperandNumber(), attr::kFault))
      counts.push_back(
          sumAll(b, result.get(), f32, [&](LocBuilder &b, ValueRange in) {
            return arith::UIToFPOp::create(b, f32, in[0]);
          }));
  return addUp(b, counts);
}

/// Adds state that counts the calls in which `condition` holds, and returns
/// its old value.
Value addCounter(LocBuilder &b, func::FuncOp func, StringRef name,
                 Value condition) {
  RankedTensorType type = getScalarType(b.getI64Type());
  Value count = appendArgument(func, type, Role::State, name);
  Value next =
      createMap(b, type, {count, condition}, [](LocBuilder &b, ValueRange in) {
        return arith::AddIOp::create(
            b, in[0], arith::ExtUIOp::create(b, b.getI64Type(), in[1]));
      });
  appendResult(func, next, Role::State, name);
  return count;
}

Verdict decide(LocBuilder &b, func::FuncOp func, Value norm) {
  Value faults = countFaults(b, func);
  auto compareNorm = [&](arith::CmpFPredicate predicate) {
    return createMap(
        b, getScalarType(b.getI1Type()), {norm, faults},
        [&](LocBuilder &b, ValueRange in) {
          Value isSound = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ,
                                                in[1], createF32(b, 0));
          Value infinity = createF32(b, std::numeric_limits<float>::infinity());
          return arith::AndIOp::create(
              b, isSound, arith::CmpFOp::create(b, predicate, in[0], infinity));
        });
  };
  Value isTaken = compareNorm(arith::CmpFPredicate::OLT);
  Value steps = addCounter(b, func, "optimizer.step", isTaken);
  addCounter(b, func, "optimizer.skipped",
             compareNorm(arith::CmpFPredicate::UGE));
  return {isTaken, steps};
}

/// As torch.nn.utils.clip_grad_norm_ has it.
Value computeClipping(LocBuilder &b, Value norm, float maxNorm) {
  return createMap(
      b, getTensorType(norm), {norm}, [&](LocBuilder &b, ValueRange in) {
        Value padded = arith::AddFOp::create(b, in[0], createF32(b, 1e-6f));
        Value ratio = arith::DivFOp::create(b, createF32(b, maxNorm), padded);
        return arith::MinimumFOp::create(b, ratio, createF32(b, 1));
      });
}

} // namespace

Verdict judgeStep(LocBuilder &b, func::FuncOp func, ArrayRef<Value> gradients,
                  double maxNorm) {
  Value norm = computeNorm(b, func, gradients);
  Verdict verdict = decide(b, func, norm);
  appendResult(func, norm, Role::Output, "optimizer.grad_norm");
  if (maxNorm > 0)
    verdict.clipping = computeClipping(b, norm, maxNorm);
  return verdict;
}

} // namespace mlir::fp8
