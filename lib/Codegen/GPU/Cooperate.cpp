//===- Cooperate.cpp - What GPU threads do together -----------------------===//

#include "Codegen/GPU/Cooperate.h"
#include "fp8/Dialect/Program.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {
namespace {

Value createI32(LocBuilder &b, int64_t value) {
  return arith::ConstantIntOp::create(b, value, 32);
}

Value isEqual(LocBuilder &b, Value lhs, Value rhs) {
  return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, lhs, rhs);
}

/// Each use gets memory of its own, so that none needs a barrier after it.
Value addSharedMemory(LocBuilder &b, gpu::GPUFuncOp kernel, int64_t size,
                      Type type) {
  auto space =
      gpu::AddressSpaceAttr::get(b.getContext(), gpu::AddressSpace::Workgroup);
  return kernel.addWorkgroupAttribution(
      MemRefType::get(size, type, AffineMap(), space), b.getLoc());
}

/// The `value` of the lane whose number differs from this one's by `bit`.
Value exchange(LocBuilder &b, Value value, int64_t bit) {
  Type type = value.getType();
  unsigned width = type.getIntOrFloatBitWidth();
  if (isa<FloatType>(type)) {
    Value bits = arith::BitcastOp::create(b, b.getIntegerType(width), value);
    return arith::BitcastOp::create(b, type, exchange(b, bits, bit));
  }
  if (width < 32) {
    Value word = arith::ExtUIOp::create(b, b.getI32Type(), value);
    return arith::TruncIOp::create(b, type, exchange(b, word, bit));
  }
  if (width == 64) {
    auto pair = VectorType::get(2, b.getI32Type());
    auto single = VectorType::get(1, type);
    Value words = vector::BitCastOp::create(
        b, pair, vector::BroadcastOp::create(b, single, value));
    SmallVector<Value> halves;
    for (int64_t half : {0, 1})
      halves.push_back(
          exchange(b, vector::ExtractOp::create(b, words, half), bit));
    words = vector::FromElementsOp::create(b, pair, halves);
    return vector::ExtractOp::create(
        b, vector::BitCastOp::create(b, single, words), 0);
  }
  return NVVM::ShflOp::create(b, type, createI32(b, -1), value,
                              createI32(b, bit), createI32(b, kWarpSize - 1),
                              NVVM::ShflKind::bfly, UnitAttr());
}

Value foldOverLanes(LocBuilder &b, int64_t lanes, arith::AtomicRMWKind kind,
                    Value value) {
  for (int64_t bit = 1; bit < lanes; bit *= 2)
    value = arith::getReductionOp(kind, b, b.getLoc(), value,
                                  exchange(b, value, bit));
  return value;
}

} // namespace

Value foldOverTeam(LocBuilder &b, gpu::GPUFuncOp kernel, int64_t blockSize,
                   int64_t teamSize, arith::AtomicRMWKind kind, Value value) {
  value = foldOverLanes(b, std::min(teamSize, kWarpSize), kind, value);
  if (teamSize <= kWarpSize)
    return value;

  // Each warp publishes its result, then folds those of its team's warps.
  Value thread = gpu::ThreadIdOp::create(b, gpu::Dimension::x);
  Value warp = arith::DivUIOp::create(b, thread, createIndex(b, kWarpSize));
  Value lane = arith::RemUIOp::create(b, thread, createIndex(b, kWarpSize));
  Value shared =
      addSharedMemory(b, kernel, blockSize / kWarpSize, value.getType());
  {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(
        scf::IfOp::create(b, isEqual(b, lane, createIndex(b, 0))).thenBlock());
    memref::StoreOp::create(b, value, shared, warp);
  }
  gpu::BarrierOp::create(b);
  Value warps = createIndex(b, teamSize / kWarpSize);
  Value firstWarp =
      arith::SubIOp::create(b, warp, arith::RemUIOp::create(b, warp, warps));
  Value slot = arith::AddIOp::create(b, firstWarp,
                                     arith::RemUIOp::create(b, lane, warps));
  return foldOverLanes(b, teamSize / kWarpSize, kind,
                       memref::LoadOp::create(b, shared, slot));
}

Value electLastBlock(LocBuilder &b, gpu::GPUFuncOp kernel, int64_t blocks) {
  // Attributions follow the arguments, so this one goes in between.
  unsigned position = kernel.getNumArguments();
  auto counterType = MemRefType::get(1, b.getI32Type());
  Value counter =
      kernel.front().insertArgument(position, counterType, b.getLoc());
  kernel.setType(
      kernel.getTypeWithArgsAndResults(position, counterType, {}, {}));
  kernel->setAttr(attr::kScratchBytes, b.getI64IntegerAttr(4));

  Value zero = createIndex(b, 0);
  Value shared = addSharedMemory(b, kernel, 1, b.getI32Type());
  Value last = createI32(b, blocks - 1);
  gpu::BarrierOp::create(b);
  {
    OpBuilder::InsertionGuard guard(b);
    Value thread = gpu::ThreadIdOp::create(b, gpu::Dimension::x);
    b.setInsertionPointToStart(
        scf::IfOp::create(b, isEqual(b, thread, zero)).thenBlock());
    // The fences put the block's writes before its ticket, and the last block's
    // reads after its own. The atomic's own ordering does not reach the PTX.
    NVVM::MembarOp::create(b, NVVM::MemScopeKind::GPU);
    Value ticket = memref::AtomicRMWOp::create(b, arith::AtomicRMWKind::addi,
                                               createI32(b, 1), counter, zero);
    memref::StoreOp::create(b, ticket, shared, zero);
    b.setInsertionPointToStart(
        scf::IfOp::create(b, isEqual(b, ticket, last)).thenBlock());
    NVVM::MembarOp::create(b, NVVM::MemScopeKind::GPU);
    memref::StoreOp::create(b, createI32(b, 0), counter, zero);
  }
  gpu::BarrierOp::create(b);
  return isEqual(b, memref::LoadOp::create(b, shared, zero), last);
}

} // namespace mlir::fp8
