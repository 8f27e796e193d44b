//===- Replay.cpp - A new generic over a forward op's loops ---------------===//

#include "Autodiff/Replay.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::fp8 {

Replay::Replay(linalg::LinalgOp op, Tape &tape,
               std::optional<unsigned> numLoops)
    : op(op), tape(tape), extents(op.getStaticLoopRanges()),
      b(op.getLoc(), op.getContext()) {
  extents.truncate(numLoops.value_or(extents.size()));
  b.setInsertionPointToEnd(&body);
}

Real Replay::read(Value tensor, AffineMap map) {
  map = AffineMap::get(extents.size(), 0, map.getResults(), b.getContext());
  for (auto [input, known, element] :
       llvm::zip(inputs, maps, body.getArguments()))
    if (input == tensor && known == map)
      return {&b, element};
  inputs.push_back(tensor);
  maps.push_back(map);
  return {&b, body.addArgument(getElementTypeOrSelf(tensor), b.getLoc())};
}

Value Replay::replay(Value scalar) {
  if (!replayed.contains(scalar))
    replayed.map(scalar, compute(scalar));
  return replayed.lookup(scalar);
}

Value Replay::compute(Value scalar) {
  if (auto argument = dyn_cast<BlockArgument>(scalar)) {
    OpOperand *operand = op.getMatchingOpOperand(argument);
    if (!isa<TensorType>(operand->get().getType()))
      return replay(operand->get());
    return read(tape.recall(operand->get()), op.getMatchingIndexingMap(operand))
        .value;
  }
  // The slope of exp and its kin is in their result, which others often need.
  Operation *source = scalar.getDefiningOp();
  if (source->getNumOperands() == 1 && op.getNumReductionLoops() == 0 &&
      isa<math::MathDialect>(source->getDialect()))
    for (OpOperand &use : scalar.getUses())
      if (isa<linalg::YieldOp>(use.getOwner())) {
        OpResult result = op->getResult(use.getOperandNumber());
        return read(tape.recall(result),
                    op.getIndexingMapMatchingResult(result))
            .value;
      }
  for (Value operand : source->getOperands())
    if (!isa<TensorType>(operand.getType()))
      replay(operand);
    else if (!replayed.contains(operand))
      replayed.map(operand, tape.recall(operand));
  return b.clone(*source, replayed)
      ->getResult(cast<OpResult>(scalar).getResultNumber());
}

Value Replay::finish(Value element, ArrayRef<unsigned> loops,
                     arith::AtomicRMWKind fold) {
  LocBuilder &outer = tape.getBuilder();
  unsigned numLoops = extents.size();
  auto getMap = [&](ArrayRef<unsigned> dims) {
    return AffineMap::getMultiDimMapWithTargets(numLoops, dims, b.getContext());
  };
  AffineMap resultMap = getMap(loops);
  SmallVector<int64_t> shape =
      applyPermutationMap(resultMap, ArrayRef(extents));
  bool folds = loops.size() < numLoops;
  if (auto argument = dyn_cast<BlockArgument>(element);
      argument && !folds && maps[argument.getArgNumber()] == resultMap)
    return inputs[argument.getArgNumber()];

  // A loop takes its extent from a tensor that it indexes.
  for (unsigned loop : llvm::seq(numLoops)) {
    auto spans = [&](AffineMap map) {
      return llvm::is_contained(map.getResults(), b.getAffineDimExpr(loop));
    };
    if (!spans(resultMap) && llvm::none_of(maps, spans))
      read(tensor::EmptyOp::create(outer, extents[loop], element.getType()),
           getMap(loop));
  }

  Type type = element.getType();
  Value accumulator = body.addArgument(type, b.getLoc());
  Value init =
      folds ? createFill(outer, shape,
                         arith::getIdentityValueAttr(fold, type, b, b.getLoc()))
            : createEmpty(outer, RankedTensorType::get(shape, type));
  if (folds)
    element = arith::getReductionOp(fold, b, b.getLoc(), accumulator, element);
  linalg::YieldOp::create(b, element);

  SmallVector<utils::IteratorType> types(numLoops,
                                         utils::IteratorType::reduction);
  for (unsigned loop : loops)
    types[loop] = utils::IteratorType::parallel;
  maps.push_back(resultMap);
  auto generic = linalg::GenericOp::create(outer, init.getType(), inputs, init,
                                           maps, types);
  Block &block = generic.getRegion().emplaceBlock();
  for (BlockArgument argument : body.getArguments())
    argument.replaceAllUsesWith(
        block.addArgument(argument.getType(), argument.getLoc()));
  block.getOperations().splice(block.end(), body.getOperations());
  return generic.getResult(0);
}

} // namespace mlir::fp8
