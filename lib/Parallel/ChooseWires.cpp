//===- ChooseWires.cpp - Picks the collectives that travel narrow ---------===//
//
// No choice here looks at an extent, so all classes of ranks make the same.
//
//===----------------------------------------------------------------------===//

#include "fp8/Dialect/Analysis.h"
#include "fp8/Passes.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_CHOOSEWIRES
#include "fp8/Passes.h.inc"

namespace {

bool makesScales(Operation *op) {
  return isa<AmaxOp, ScaleOp, AffineScaleOp>(op);
}

/// A sum along a tensor's features, as in a norm or a softmax. No operand of a
/// matrix product spans all loops.
bool makesStatistics(Operation *op) {
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  return structured &&
         llvm::any_of(structured.getDpsInputOperands(), [&](OpOperand *input) {
           AffineMap map = structured.getMatchingIndexingMap(input);
           return map.isPermutation() && map.getNumResults() > 0 &&
                  linalg::isReductionIterator(
                      structured.getIteratorTypesArray()[map.getDimPosition(
                          map.getNumResults() - 1)]);
         });
}

/// The operands that `op` takes as amaxes or scales. Some may be null.
SmallVector<Value> getScaleOperands(Operation *op) {
  return TypeSwitch<Operation *, SmallVector<Value>>(op)
      .Case<ScaleOp, AffineScaleOp>(
          [](Operation *op) { return getAllOperands(op); })
      .Case<CastOp, DequantizeOp>(
          [](auto convert) { return SmallVector<Value>{convert.getScales()}; })
      .Case([](ScaledMatmulOp matmul) {
        return SmallVector<Value>{matmul.getScaledLhs().scales,
                                  matmul.getScaledRhs().scales};
      })
      .Default([](Operation *) { return SmallVector<Value>(); });
}

/// Whether the operands of `op` are scales if its results are.
bool passesScalesOn(Operation *op) {
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  return !isa<AmaxOp, ProductOpInterface>(op) &&
         (!structured || structured.getNumReductionLoops() == 0);
}

/// Amaxes, scales and statistics: what ends up as a scale, and what is made of
/// those alone. They are small, and span more than a wire's range.
DenseSet<Value> findScales(func::FuncOp func) {
  DenseSet<Value> scales;
  auto isScale = [&](Value value) { return scales.contains(value); };
  for (Operation &op : llvm::reverse(func.front())) {
    scales.insert_range(getScaleOperands(&op));
    if (passesScalesOn(&op) && llvm::any_of(op.getResults(), isScale))
      scales.insert_range(
          llvm::make_filter_range(getAllOperands(&op), [](Value operand) {
            Operation *source = operand.getDefiningOp();
            return !source || !isSourceless(source);
          }));
  }
  for (Operation &op : func.front()) {
    auto operands = llvm::filter_to_vector(getAllOperands(&op), [](Value each) {
      Operation *source = each.getDefiningOp();
      return !source || !(isSourceless(source) || isa<AxisIndexOp>(source));
    });
    if (makesScales(&op) || makesStatistics(&op) ||
        (!operands.empty() && llvm::all_of(operands, isScale)))
      scales.insert_range(op.getResults());
  }
  return scales;
}

/// The wire for floats of `type`, if `wanted` is asked for, which may be none.
Wire fitWire(Type type, Wire wanted, bool isSum) {
  if (!isa<FloatType>(type))
    return Wire::None;
  if (wanted != Wire::None &&
      type.getIntOrFloatBitWidth() >
          getWireType(type.getContext(), wanted).getWidth())
    return wanted;
  // NCCL's own sum would round at each hop.
  if (isSum && (type.isF16() || type.isBF16()))
    return type.isF16() ? Wire::F16 : Wire::BF16;
  return Wire::None;
}

void chooseWires(func::FuncOp func, Wire wanted) {
  DenseSet<Value> scales = findScales(func), frozen = findFrozenValues(func);
  // A scalar, such as a loss or a count, would lose digits and save nothing.
  auto isLeftAlone = [&](Value result) {
    return frozen.contains(result) || getShape(result).empty();
  };
  auto isScale = [&](Value result) { return scales.contains(result); };
  auto choose = [&](auto op, bool isSum) {
    if (op.getWire() == Wire::None &&
        llvm::none_of(op->getResults(), isLeftAlone))
      op.setWire(
          fitWire(getElementTypeOrSelf(op->getResult(0)),
                  llvm::any_of(op->getResults(), isScale) ? Wire::None : wanted,
                  isSum));
  };
  for (Operation &op : func.front())
    TypeSwitch<Operation *>(&op)
        .Case<AllGatherOp, AllToAllOp, BroadcastOp>(
            [&](auto move) { choose(move, /*isSum=*/false); })
        .Case<AllReduceOp, ReduceScatterOp>([&](auto reduce) {
          if (reduce.getCombiner() == Combiner::Sum)
            choose(reduce, /*isSum=*/true);
        });
}

struct ChooseWires : impl::ChooseWiresBase<ChooseWires> {
  using ChooseWiresBase::ChooseWiresBase;

  void runOnOperation() override {
    if (wire.empty())
      return;
    ModuleOp module = getOperation();
    Location nowhere = UnknownLoc::get(&getContext());
    Wire wanted = symbolizeWire(wire).value_or(Wire::None);
    if (wanted == Wire::None) {
      emitError(nowhere) << "unknown wire '" << wire
                         << "'; choose from f16, bf16, e4m3 and e5m2";
      return signalPassFailure();
    }
    if (module->hasAttr(attr::kTarget)) {
      emitError(nowhere, "the input is fused already, so --wire cannot apply");
      return signalPassFailure();
    }
    for (auto func : module.getOps<func::FuncOp>())
      chooseWires(func, wanted);
  }
};

} // namespace
} // namespace mlir::fp8
