//===- Buffers.cpp - How a kernel sees its tensors ------------------------===//

#include "Fusion/Buffers.h"

namespace mlir::fp8 {

func::FuncOp enterKernel(LocBuilder &b, ArrayRef<Value> tensors) {
  auto types = llvm::map_to_vector(tensors, [](Value tensor) -> Type {
    return getBufferType(getTensorType(tensor));
  });
  auto kernel = func::FuncOp::create(b, "kernel", b.getFunctionType(types, {}));
  b.setInsertionPointToStart(kernel.addEntryBlock());
  b.setInsertionPoint(func::ReturnOp::create(b));
  return kernel;
}

Value toBufferElement(LocBuilder &b, Value element) {
  if (element.getType().isIndex())
    return arith::IndexCastOp::create(b, b.getI64Type(), element);
  if (element.getType().isInteger(1))
    return arith::ExtUIOp::create(b, b.getI8Type(), element);
  return element;
}

Value fromBufferElement(LocBuilder &b, Value stored, Type type) {
  if (type.isIndex())
    return arith::IndexCastOp::create(b, type, stored);
  if (type.isInteger(1))
    return arith::CmpIOp::create(b, arith::CmpIPredicate::ne, stored,
                                 arith::ConstantIntOp::create(b, 0, 8));
  return stored;
}

/// Whether `index` is that of a loop of at most `extent` iterations.
static bool isLoopWithin(Value index, int64_t extent) {
  auto loop = index.getDefiningOp<linalg::IndexOp>();
  return loop && cast<linalg::LinalgOp>(loop->getParentOp())
                         .getStaticLoopRanges()[loop.getDim()] <= extent;
}

Value emitPosition(LocBuilder &b, tensor::ExtractOp op, ValueRange indices) {
  Value position = createIndex(b, 0);
  for (auto [source, index, extent] :
       llvm::zip(op.getIndices(), indices, getShape(op.getTensor()))) {
    Value safe = index;
    if (!op->hasAttr(attr::kInBounds) && !isLoopWithin(source, extent))
      safe = arith::MinUIOp::create(b, index, createIndex(b, extent - 1));
    position = b.createOrFold<arith::AddIOp>(
        safe, b.createOrFold<arith::MulIOp>(position, createIndex(b, extent)));
  }
  return position;
}

} // namespace mlir::fp8
