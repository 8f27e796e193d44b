//===- Analysis.cpp - Questions about single ops, and about weights -------===//

#include "fp8/Dialect/Analysis.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::fp8 {

SmallVector<Value> getAllOperands(Operation *op) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(op->getRegions(), captured);
  SmallVector<Value> operands(op->getOperands());
  llvm::append_range(operands, captured);
  return operands;
}

bool isRead(OpOperand &operand) {
  auto structured = dyn_cast<linalg::LinalgOp>(operand.getOwner());
  return !structured || structured.payloadUsesValueFromOperand(&operand);
}

IndexRange getIndexRange(AffineExpr index, ArrayRef<int64_t> extents) {
  if (auto constant = dyn_cast<AffineConstantExpr>(index))
    return {constant.getValue(), constant.getValue()};
  if (auto variable = dyn_cast<AffineDimExpr>(index))
    return {0, extents[variable.getPosition()] - 1};
  auto binary = cast<AffineBinaryOpExpr>(index);
  IndexRange lhs = getIndexRange(binary.getLHS(), extents);
  IndexRange rhs = getIndexRange(binary.getRHS(), extents);
  switch (index.getKind()) {
  case AffineExprKind::Add:
    return {lhs.min + rhs.min, lhs.max + rhs.max};
  case AffineExprKind::Mul:
    return {std::min(lhs.min * rhs.min, lhs.max * rhs.min),
            std::max(lhs.min * rhs.min, lhs.max * rhs.min)};
  case AffineExprKind::Mod:
    return {0, rhs.max - 1};
  case AffineExprKind::FloorDiv:
    return {llvm::divideFloorSigned(lhs.min, rhs.min),
            llvm::divideFloorSigned(lhs.max, rhs.min)};
  default:
    return {llvm::divideCeilSigned(lhs.min, rhs.min),
            llvm::divideCeilSigned(lhs.max, rhs.min)};
  }
}

TypedAttr getSplatValue(Value value) {
  if (auto fill = value.getDefiningOp<linalg::FillOp>()) {
    TypedAttr scalar;
    bool isExact = matchPattern(fill.value(), m_Constant(&scalar)) &&
                   scalar.getType() == getElementTypeOrSelf(value);
    return isExact ? scalar : nullptr;
  }
  SplatElementsAttr splat;
  if (matchPattern(value, m_Constant(&splat)))
    return splat.getSplatValue<TypedAttr>();
  return nullptr;
}

bool isZeros(Value value) {
  TypedAttr splat = getSplatValue(value);
  return splat && (matchPattern(splat, m_AnyZeroFloat()) ||
                   matchPattern(splat, m_Zero()));
}

bool isSourceless(Operation *op) {
  if (isa<linalg::FillOp>(op))
    return llvm::all_of(op->getOperands(), [](Value operand) {
      return operand.getDefiningOp() && isSourceless(operand.getDefiningOp());
    });
  return isa<tensor::EmptyOp, arith::ConstantOp>(op);
}

std::optional<Fold> matchFold(linalg::LinalgOp op) {
  if (op.getNumDpsInits() != 1 || op.getNumReductionLoops() == 0)
    return std::nullopt;
  Value accumulator = op.getRegionOutputArgs().front();
  Operation *combine =
      op.getBlock()->getTerminator()->getOperand(0).getDefiningOp();
  if (!combine || !combine->hasOneUse() || !accumulator.hasOneUse() ||
      *accumulator.user_begin() != combine)
    return std::nullopt;

  using Kind = arith::AtomicRMWKind;
  auto kind = TypeSwitch<Operation *, std::optional<Kind>>(combine)
                  .Case([](arith::AddFOp) { return Kind::addf; })
                  .Case([](arith::AddIOp) { return Kind::addi; })
                  .Case([](arith::MulFOp) { return Kind::mulf; })
                  .Case([](arith::MulIOp) { return Kind::muli; })
                  .Case([](arith::MaximumFOp) { return Kind::maximumf; })
                  .Case([](arith::MinimumFOp) { return Kind::minimumf; })
                  .Case([](arith::MaxNumFOp) { return Kind::maxnumf; })
                  .Case([](arith::MinNumFOp) { return Kind::minnumf; })
                  .Case([](arith::MaxSIOp) { return Kind::maxs; })
                  .Case([](arith::MinSIOp) { return Kind::mins; })
                  .Case([](arith::MaxUIOp) { return Kind::maxu; })
                  .Case([](arith::MinUIOp) { return Kind::minu; })
                  .Case([](arith::AndIOp) { return Kind::andi; })
                  .Case([](arith::OrIOp) { return Kind::ori; })
                  .Default(std::nullopt);
  if (!kind || accumulator.getType().isIndex())
    return std::nullopt;
  return Fold{*kind,
              combine->getOperand(combine->getOperand(0) == accumulator)};
}

bool isContraction(linalg::LinalgOp op) {
  std::optional<Fold> fold = matchFold(op);
  auto product = fold ? fold->term.getDefiningOp<arith::MulFOp>() : nullptr;
  if (!product || fold->kind != arith::AtomicRMWKind::addf ||
      op.getNumDpsInputs() != 2)
    return false;
  return llvm::all_of(op.getRegionInputArgs(), [&](Value argument) {
    return llvm::any_of(product->getOperands(), [&](Value factor) {
      auto widen = factor.getDefiningOp<arith::ExtFOp>();
      return (widen ? widen.getIn() : factor) == argument;
    });
  });
}

/// Whether keeping `op`'s result would take more memory than its operands.
/// Maxima are too few to count.
static bool inflates(Operation *op) {
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (!structured)
    return isa<DequantizeOp, AllGatherOp, EmbeddingOp>(op);
  auto isAmax = [](Value value) { return value.getDefiningOp<AmaxOp>(); };
  return structured.getNumReductionLoops() == 0 &&
         !op->hasAttr(attr::kRepeatsScales) &&
         llvm::none_of(getAllOperands(op), isAmax) &&
         llvm::none_of(structured.getDpsInputOperands(), [&](OpOperand *input) {
           return structured.getMatchingIndexingMap(input).isPermutation();
         });
}

static DenseSet<Value> findDerived(func::FuncOp func,
                                   function_ref<bool(const Port &)> isSource) {
  DenseSet<Value> derived;
  for (BlockArgument argument : func.getArguments())
    if (isSource(getArgumentPort(argument)))
      derived.insert(argument);

  auto isDerived = [&](Value value) { return derived.contains(value); };
  auto isFixed = [&](Value value) {
    Operation *source = value.getDefiningOp();
    return isDerived(value) ||
           (source && (isSourceless(source) || isa<AxisIndexOp>(source)));
  };
  for (Operation &op : func.front().without_terminator()) {
    SmallVector<Value> operands = getAllOperands(&op);
    if (llvm::any_of(operands, isDerived) && llvm::all_of(operands, isFixed) &&
        !inflates(&op) &&
        llvm::all_of(op.getResultTypes(), llvm::IsaPred<RankedTensorType>))
      derived.insert_range(op.getResults());
  }
  return derived;
}

DenseSet<Value> findFrozenValues(func::FuncOp func) {
  return findDerived(func,
                     [](const Port &port) { return port.role == Role::Param; });
}

DenseSet<Value> findWeightValues(func::FuncOp func) {
  return findDerived(func, [](const Port &port) { return port.isWeight; });
}

DenseSet<Operation *> findDependents(func::FuncOp func,
                                     function_ref<bool(Operation *)> isRoot) {
  DenseSet<Operation *> dependents;
  for (Operation &op : func.front().without_terminator())
    if (isRoot(&op) || llvm::any_of(getAllOperands(&op), [&](Value operand) {
          return dependents.contains(operand.getDefiningOp());
        }))
      dependents.insert(&op);
  return dependents;
}

// This walks the ops in between: asking for their order would number the whole
// block anew after each move.
void hoistOperands(ArrayRef<Operation *> ops, Operation *anchor) {
  DenseSet<Operation *> needed(llvm::from_range, ops);
  size_t unseen = needed.size() - needed.count(anchor);
  SmallVector<Operation *> between;
  for (Operation *op = anchor; unseen > 0; unseen -= needed.count(op))
    between.push_back(op = op->getNextNode());

  DenseSet<Operation *> sources;
  for (Operation *op : llvm::reverse(between))
    if (needed.contains(op) || sources.contains(op))
      for (Value operand : getAllOperands(op))
        sources.insert(operand.getDefiningOp());
  for (Operation *op : between)
    if (sources.contains(op))
      op->moveBefore(anchor);
}

void eraseDeadOps(func::FuncOp func) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(func.front())))
    if (isOpTriviallyDead(&op))
      op.erase();
}

} // namespace mlir::fp8
