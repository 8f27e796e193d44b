//===- Overwrite.cpp - The kernel that writes a run of a tensor -----------===//

#include "Fusion/Overwrite.h"
#include "fp8/Dialect/Builders.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

/// Leaves `b` in the loop's body, and returns its index.
static Value enterLoop(LocBuilder &b, int64_t extent) {
  auto loop = ParallelOp::create(b, TypeRange(), extent, nullptr);
  b.createBlock(&loop.getRegion(), {}, b.getIndexType(), b.getLoc());
  b.setInsertionPoint(YieldOp::create(b, ValueRange()));
  return loop.getIndex();
}

OwningOpRef<func::FuncOp> createOverwriteKernel(OverwriteOp op) {
  LocBuilder b(op.getLoc(), op.getContext());
  SmallVector<Type> types;
  for (Value tensor :
       std::array<Value, 3>{op.getUpdate(), op.getPosition(), op})
    types.push_back(getBufferType(getTensorType(tensor)));
  auto kernel = func::FuncOp::create(b, "kernel", b.getFunctionType(types, {}));
  b.setInsertionPointToStart(kernel.addEntryBlock());
  b.setInsertionPoint(func::ReturnOp::create(b));

  // A row is one run: the overwritten dimension and all that follow it.
  ArrayRef<int64_t> shape = getShape(op);
  int64_t rows = ShapedType::getNumElements(shape.take_front(op.getDim()));
  int64_t step = ShapedType::getNumElements(shape.drop_front(op.getDim() + 1));
  int64_t extent = shape[op.getDim()];
  int64_t length = getShape(op.getUpdate())[op.getDim()];
  auto scale = [&](Value index, int64_t factor) -> Value {
    return arith::MulIOp::create(b, index, createIndex(b, factor));
  };

  Value row = enterLoop(b, rows);
  Value position = arith::IndexCastOp::create(
      b, b.getIndexType(),
      memref::LoadOp::create(b, kernel.getArgument(1), createIndex(b, 0)));
  position = arith::MaxSIOp::create(b, position, createIndex(b, 0));
  position =
      arith::MinSIOp::create(b, position, createIndex(b, extent - length));
  Value from = scale(row, length * step);
  Value to =
      scale(arith::AddIOp::create(b, scale(row, extent), position), step);

  Value lane = enterLoop(b, length * step);
  Value source = arith::AddIOp::create(b, from, lane);
  Value element = memref::LoadOp::create(b, kernel.getArgument(0), source);
  Value destination = arith::AddIOp::create(b, to, lane);
  memref::StoreOp::create(b, element, kernel.getArgument(2), destination);
  return kernel;
}

} // namespace mlir::fp8
