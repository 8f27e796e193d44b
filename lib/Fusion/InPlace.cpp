//===- InPlace.cpp - Kernels that store at computed positions -------------===//

#include "Fusion/InPlace.h"
#include "Fusion/Buffers.h"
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
  func::FuncOp kernel = enterKernel(b, {op.getUpdate(), op.getPosition(), op});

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

/// A row of the kernel owns the ids with one remainder, and a lane owns a
/// column. Each goes through all tokens in order, so no two write one element,
/// and sums need no atomics and come out the same on every target.
OwningOpRef<func::FuncOp> createScatterKernel(EmbeddingGradOp op) {
  constexpr uint64_t kMostOwners = 32;
  LocBuilder b(op.getLoc(), op.getContext());
  func::FuncOp kernel = enterKernel(b, {op.getRows(), op.getIds(), op});
  Value rows = kernel.getArgument(0), table = kernel.getArgument(2);
  int64_t size = getShape(op)[0], columns = getShape(op)[1];
  auto owners = static_cast<int64_t>(
      llvm::bit_floor(std::min<uint64_t>(size, kMostOwners)));

  Value owner = enterLoop(b, owners), column = enterLoop(b, columns);
  Value zero = createIndex(b, 0), one = createIndex(b, 1);
  auto tokens = scf::ForOp::create(
      b, zero, createIndex(b, getNumElements(op.getIds())), one);
  b.setInsertionPointToStart(tokens.getBody());
  Value token = tokens.getInductionVar();
  Value id = arith::IndexCastOp::create(
      b, b.getIndexType(),
      memref::LoadOp::create(b, kernel.getArgument(1), token));
  Value isInside = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, id,
                                         createIndex(b, size));
  Value isOwn = arith::CmpIOp::create(
      b, arith::CmpIPredicate::eq, owner,
      arith::AndIOp::create(b, id, createIndex(b, owners - 1)));
  b.setInsertionPointToStart(
      scf::IfOp::create(b, arith::AndIOp::create(b, isInside, isOwn))
          .thenBlock());

  auto locate = [&](Value row) -> Value {
    return arith::AddIOp::create(
        b, arith::MulIOp::create(b, row, createIndex(b, columns)), column);
  };
  Value place = locate(id), sum = memref::LoadOp::create(b, table, place);
  sum = arith::AddFOp::create(b, sum,
                              memref::LoadOp::create(b, rows, locate(token)));
  memref::StoreOp::create(b, sum, table, place);
  return kernel;
}

} // namespace mlir::fp8
