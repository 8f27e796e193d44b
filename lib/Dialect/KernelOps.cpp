//===- KernelOps.cpp - What fusion and scheduling leave -------------------===//

#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {

OpFoldResult ViewOp::fold(FoldAdaptor) {
  auto previous = getInput().getDefiningOp<ViewOp>();
  if (previous)
    getInputMutable().assign(previous.getInput());
  if (getInput().getType() == getType())
    return getInput();
  return previous ? getResult() : OpFoldResult();
}

LogicalResult JoinOp::verify() {
  int64_t elements = 0;
  for (Value piece : getPieces()) {
    elements += getNumElements(piece);
    if (int64_t bytes = getTensorBytes(getTensorType(piece));
        bytes == 0 || bytes % kAlignment != 0) // C2
      return emitOpError() << "has a piece of " << bytes
                           << " bytes, which is no multiple of " << kAlignment;
  }
  if (elements != getType().getNumElements()) // C1
    return emitOpError() << "cannot make " << getType() << " of " << elements
                         << " elements";
  return success();
}

LogicalResult PackOp::verify() {
  RankedTensorType input = getTensorType(getInput());
  auto packed = dyn_cast_or_null<PackedAttr>(getType().getEncoding());
  if (input.getRank() != 2 || input.getEncoding() || !packed)
    return emitOpError("must turn a plain matrix into a #fp8.packed one"); // C1
  if (packed.getBits() != (getFormat() && getBits(*getFormat()) == 4 ? 4 : 0))
    return emitOpError("gives #fp8.packed<4> just for 4-bit codes"); // C2
  return verifyFormat(*this, getInput(), getFormatAttr());
}

LogicalResult BatchMatmulOp::verify() {
  ArrayRef<int64_t> lhs = getShape(getLhs()), rhs = getShape(getRhs());
  if (lhs.size() != 3 || rhs.size() != 3 || lhs[0] != rhs[0] ||
      lhs[2] != rhs[2] ||
      getShape(getResult()) != ArrayRef<int64_t>{lhs[0], lhs[1], rhs[1]} ||
      getNumElements(getLhs()) == 0 || getNumElements(getRhs()) == 0) // C1
    return emitOpError() << "cannot multiply " << getLhs().getType() << " by "
                         << getRhs().getType() << " into " << getType();
  Type result = getType().getElementType();
  if (!result.isF32() && result != getElementTypeOrSelf(getLhs())) // C2
    return emitOpError() << "cannot round its sums to " << result;
  return success();
}

LogicalResult LaunchOp::verify() {
  if (getResults().take_front(getOverwritten().size()).getTypes() !=
      getOverwritten().getTypes()) // C2
    return emitOpError() << "overwrites " << getOverwritten().getTypes()
                         << ", which must be its first results";
  return success();
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto kernel =
      symbols.lookupNearestSymbolFrom<FunctionOpInterface>(*this, getKernel());
  if (!kernel)
    return emitOpError() << "names no kernel: " << getKernel();
  SmallVector<Type> buffers;
  for (Value tensor : llvm::concat<Value>(getInputs(), getResults()))
    buffers.push_back(getBufferType(getTensorType(tensor)));
  // Mapping a kernel to a target may append arguments.
  if (kernel.getArgumentTypes().take_front(buffers.size()) !=
      ArrayRef(buffers)) // C1
    return emitOpError() << "passes (" << buffers
                         << ") to a kernel that takes ("
                         << kernel.getArgumentTypes() << ")";
  return success();
}

LogicalResult ParallelOp::verifyRegions() {
  auto yield = dyn_cast<YieldOp>(getBody()->getTerminator());
  if (getBody()->getNumArguments() != 1 || !getIndex().getType().isIndex() ||
      !yield || yield.getOperandTypes() != getResultTypes()) // C1
    return emitOpError(
        "needs a body that takes an index and yields its results");
  ArrayRef<Attribute> folds;
  if (getFolds())
    folds = getFolds()->getValue();
  auto fits = [](Attribute fold, Type type) {
    StringRef name = cast<StringAttr>(fold);
    return arith::symbolizeAtomicRMWKind(name) && name != "assign" &&
           (name.ends_with("f") ? isa<FloatType>(type) : type.isInteger());
  };
  if (!llvm::all_of_zip(folds, getResultTypes(), fits)) // C2
    return emitOpError("needs a known fold for each result");
  return success();
}

arith::AtomicRMWKind ParallelOp::getFold(unsigned result) {
  return *arith::symbolizeAtomicRMWKind(
      cast<StringAttr>((*getFolds())[result]));
}

Value stripViews(Value value) {
  while (auto view = value.getDefiningOp<ViewOp>())
    value = view.getInput();
  return value;
}

SmallVector<OpOperand *> getUsesThroughViews(Value value) {
  SmallVector<OpOperand *> uses;
  for (OpOperand &use : value.getUses()) {
    if (auto view = dyn_cast<ViewOp>(use.getOwner()))
      uses.append(getUsesThroughViews(view));
    else
      uses.push_back(&use);
  }
  return uses;
}

Value getStorage(Value value) {
  value = stripViews(value);
  auto launch = value.getDefiningOp<LaunchOp>();
  if (!launch)
    return value;
  unsigned index = cast<OpResult>(value).getResultNumber();
  OperandRange overwritten = launch.getOverwritten();
  return index < overwritten.size() ? getStorage(overwritten[index]) : value;
}

SmallVector<OpOperand *> getUsesOfStorage(Value value) {
  SmallVector<OpOperand *> uses = getUsesThroughViews(value);
  // The list grows as the loop goes.
  for (size_t next = 0; next < uses.size(); ++next) {
    auto launch = dyn_cast<LaunchOp>(uses[next]->getOwner());
    unsigned operand = uses[next]->getOperandNumber();
    if (launch && operand >= launch.getInputs().size())
      uses.append(getUsesThroughViews(
          launch.getResult(operand - launch.getInputs().size())));
  }
  return uses;
}

bool isStep(Operation *op) {
  return isa<LaunchOp, ScaledMatmulOp, BatchMatmulOp, AttentionOp,
             AttentionGradOp, PackOp, CopyOp, CollectiveOpInterface, WaitOp>(
      op);
}

} // namespace mlir::fp8
