//===- MixPrecision.cpp - f32 master weights under narrow copies ----------===//

#include "Autodiff/Precision.h"
#include "fp8/Dialect/Analysis.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_MIXPRECISION
#include "fp8/Passes.h.inc"

FailureOr<Type> parseDtype(StringRef name, StringRef option,
                           MLIRContext *context) {
  Builder b(context);
  for (auto [known, type] : {std::pair<StringRef, Type>("", Type()),
                             {"f32", b.getF32Type()},
                             {"bf16", b.getBF16Type()},
                             {"f16", b.getF16Type()}})
    if (known == name)
      return type;
  return emitError(b.getUnknownLoc())
         << option << ": '" << name << "' is not f32, bf16 or f16";
}

Value undoWidening(LocBuilder &b, Value tensor) {
  Operation *op = tensor.getDefiningOp();
  auto structured = dyn_cast_or_null<linalg::LinalgOp>(op);
  if (!structured) {
    if (!isa_and_nonnull<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(op))
      return tensor;
    Value source = undoWidening(b, op->getOperand(0));
    return source == op->getOperand(0)
               ? tensor
               : createReshape(b, source, getShape(tensor));
  }

  SmallVector<AffineMap> maps = structured.getIndexingMapsArray();
  if (maps.size() != 2 || structured.getNumDpsInputs() != 1 ||
      !isa<TensorType>(op->getOperand(0).getType()) ||
      !maps[0].isPermutation() || !maps[1].isPermutation())
    return tensor;
  Value element = structured.getBlock()->getTerminator()->getOperand(0);
  if (auto widen = element.getDefiningOp<arith::ExtFOp>())
    element = widen.getIn();
  if (element != structured.getRegionInputArgs().front() ||
      isFloat8(element.getType()))
    return tensor;
  Value source = undoWidening(b, op->getOperand(0));
  if (getElementTypeOrSelf(source) == getElementTypeOrSelf(tensor))
    return tensor;
  AffineMap order = maps[1].compose(inversePermutation(maps[0]));
  return createPermute(b, source,
                       llvm::map_to_vector(llvm::seq(order.getNumResults()),
                                           [&](unsigned dim) -> int64_t {
                                             return order.getDimPosition(dim);
                                           }));
}

static bool isWideParam(BlockArgument argument) {
  Type type = getElementTypeOrSelf(argument);
  return getArgumentPort(argument).role == Role::Param &&
         isa<FloatType>(type) && type.getIntOrFloatBitWidth() >= 16;
}

bool isTrainable(BlockArgument argument) {
  auto func = cast<func::FuncOp>(argument.getOwner()->getParentOp());
  return isWideParam(argument) &&
         !func.getArgAttr(argument.getArgNumber(), attr::kFrozen);
}

namespace {

/// Gives the users of `weight` a copy in the type that they expect, which has
/// been through `rounded`, and stores the weight in at least f32.
void insertCopy(BlockArgument weight, Type rounded) {
  Block *body = weight.getOwner();
  auto uses = llvm::to_vector(llvm::make_pointer_range(weight.getUses()));
  Operation *first = body->getTerminator();
  for (OpOperand *use : uses)
    if (Operation *user = body->findAncestorOpInBlock(*use->getOwner());
        user->isBeforeInBlock(first))
      first = user;

  LocBuilder b(first->getLoc(), first);
  Type declared = getElementTypeOrSelf(weight);
  if (!declared.isF64())
    weight.setType(getTensorType(weight).clone(b.getF32Type()));
  Value copy = convertElements(
      b, convertElements(b, weight, rounded ? rounded : declared), declared);
  for (OpOperand *use : uses)
    use->set(copy);
}

/// Makes a layer take and give `type`, as under PyTorch's autocast.
void narrowLayer(Operation *layer, Type type) {
  LocBuilder b(layer->getLoc(), layer);
  for (OpOperand &operand : layer->getOpOperands())
    if (isa<FloatType>(getElementTypeOrSelf(operand.get())))
      operand.set(convertElements(b, undoWidening(b, operand.get()), type));

  Value result = layer->getResult(0);
  auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
  Type declared = getElementTypeOrSelf(result);
  result.setType(getTensorType(result).clone(type));
  b.setInsertionPointAfter(layer);
  Value widened = convertElements(b, result, declared);
  for (OpOperand *use : uses)
    use->set(widened);
}

struct MixPrecision : impl::MixPrecisionBase<MixPrecision> {
  using MixPrecisionBase::MixPrecisionBase;

  void runOnOperation() override {
    FailureOr<Type> type = parseDtype(paramDtype, "param-dtype", &getContext());
    if (failed(type))
      return signalPassFailure();
    for (auto func : getOperation().getOps<func::FuncOp>()) {
      for (BlockArgument argument : func.getArguments())
        if (*type ? isWideParam(argument) : isTrainable(argument))
          insertCopy(argument, *type);
      func.setType(FunctionType::get(&getContext(),
                                     func.front().getArgumentTypes(),
                                     func.getResultTypes()));
      for (Operation &op : func.front())
        if (*type && isa<LinearOp, EmbeddingOp>(op))
          narrowLayer(&op, *type);
      eraseDeadOps(func);
    }
  }
};

} // namespace
} // namespace mlir::fp8
