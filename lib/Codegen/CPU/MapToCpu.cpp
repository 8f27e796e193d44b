//===- MapToCpu.cpp - Maps kernels to tasks and vector lanes --------------===//
//
// A task is a row, or a run of its lanes if nothing folds them. Vectors have 16
// lanes under every instruction set, so sums come out the same on all CPUs.
//
//===----------------------------------------------------------------------===//

#include "Codegen/Widen.h"
#include "fp8/Dialect/Program.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_MAPTOCPU
#include "fp8/Passes.h.inc"

namespace {

constexpr int64_t kWidth = 16;
constexpr int64_t kTileBytes = 32;
/// The lanes in a task. A transposing task has a cache line open for each.
constexpr int64_t kRun = 4096, kTransposingRun = 64;
/// The scalar operations that repay waking a thread.
constexpr int64_t kGrainWork = 1 << 17;

/// Roughly how many scalar operations `op` performs.
int64_t estimateWork(Operation *op) {
  int64_t work =
      isa<math::MathDialect>(op->getDialect()) || isa<NarrowOp>(op) ? 10 : 1;
  for (Region &region : op->getRegions())
    for (Operation &inner : region.getOps())
      work += estimateWork(&inner);
  if (auto parallel = dyn_cast<ParallelOp>(op))
    return work * parallel.getExtent();
  if (auto serial = dyn_cast<scf::ForOp>(op))
    return work * getConstantIntValue(serial.getUpperBound()).value_or(1);
  return work;
}

/// Whether computing an element twice does no harm.
bool isRepeatable(func::FuncOp kernel) {
  return llvm::none_of(kernel.getArguments(), [](Value buffer) {
    return llvm::any_of(buffer.getUsers(), llvm::IsaPred<memref::LoadOp>) &&
           llvm::any_of(buffer.getUsers(), llvm::IsaPred<memref::StoreOp>);
  });
}

/// Where the `index`th `size` elements start. With `overlaps`, the last ones
/// move back to end where `extent` does.
Value emitStart(LocBuilder &b, Value index, int64_t size, int64_t extent,
                bool overlaps) {
  Value start = b.createOrFold<arith::MulIOp>(index, createIndex(b, size));
  if (!overlaps || extent % size == 0)
    return start;
  return arith::MinUIOp::create(b, start, createIndex(b, extent - size));
}

/// Emits the `runIndex`th run of `loop`'s lanes, as far as it has them.
SmallVector<Value> emitRun(LocBuilder &b, ParallelOp loop, RowValues rows,
                           int64_t width, Value runIndex, int64_t run) {
  bool isTiled = rows.size() > 1;
  int64_t extent = loop.getExtent(), rest = isTiled ? 0 : extent % width;
  int64_t steps = llvm::divideCeil(extent - rest, width);
  Value stepsInRun = createIndex(b, run / width);
  Value begin = arith::MulIOp::create(b, runIndex, stepsInRun);
  Value end = arith::MinUIOp::create(
      b, arith::AddIOp::create(b, begin, stepsInRun), createIndex(b, steps));
  auto vectors = scf::ForOp::create(
      b, begin, end, createIndex(b, 1), createIdentities(b, loop, width),
      [&](OpBuilder &nested, Location loc, Value step, ValueRange totals) {
        LocBuilder b(loc, nested);
        Value first = emitStart(b, step, width, extent, isTiled);
        scf::YieldOp::create(b,
                             emitLaneStep(b, loop, rows, first, width, totals));
      });
  SmallVector<Value> results;
  for (auto [index, total] : llvm::enumerate(vectors.getResults()))
    results.push_back(foldVector(b, loop.getFold(index), total));
  if (rest == 0)
    return results;

  // The last lanes are one narrower vector, in the run that they fall in.
  OpBuilder::InsertionGuard guard(b);
  if (results.empty()) {
    Value isLast = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, runIndex,
                                         createIndex(b, steps * width / run));
    b.setInsertionPointToStart(scf::IfOp::create(b, isLast).thenBlock());
  }
  SmallVector<Value> tails =
      emitLaneStep(b, loop, rows, createIndex(b, steps * width), rest,
                   createIdentities(b, loop, rest));
  for (auto [index, result, tail] : llvm::enumerate(results, tails))
    result = arith::getReductionOp(loop.getFold(index), b, b.getLoc(), result,
                                   foldVector(b, loop.getFold(index), tail));
  return results;
}

LogicalResult mapKernel(func::FuncOp kernel) {
  auto loops = llvm::to_vector(kernel.getOps<ParallelOp>());
  if (loops.size() != 1)
    return kernel.emitOpError("needs exactly one loop over rows on the CPU");
  ParallelOp rows = loops.front();
  RowsSummary summary(rows);
  int64_t tile = summary.getTile(kTileBytes, isRepeatable(kernel));
  int64_t run = summary.hasFolds ? llvm::alignTo(summary.lanes, kWidth)
                : tile > 1       ? kTransposingRun
                                 : kRun;
  int64_t groups = llvm::divideCeil(rows.getExtent(), tile);
  int64_t runs = llvm::divideCeil(summary.lanes, run), tasks = groups * runs;

  LocBuilder b(rows.getLoc(), rows);
  for (int bound = 0; bound < 2; ++bound)
    (void)kernel.insertArgument(kernel.getNumArguments(), b.getIndexType(), {},
                                b.getLoc());
  auto bounds = kernel.getArguments().take_back(2);
  auto tasksLoop =
      scf::ForOp::create(b, bounds[0], bounds[1], createIndex(b, 1));
  b.setInsertionPointToStart(tasksLoop.getBody());

  // Neighbouring tasks should share cache lines: along the row, or across rows
  // where the kernel transposes.
  Value inner = createIndex(b, tile > 1 ? groups : runs);
  Value group =
      b.createOrFold<arith::DivUIOp>(tasksLoop.getInductionVar(), inner);
  Value runIndex =
      b.createOrFold<arith::RemUIOp>(tasksLoop.getInductionVar(), inner);
  if (tile > 1)
    std::swap(group, runIndex);
  Value isFirstRun = b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq,
                                                   runIndex, createIndex(b, 0));
  emitRows(b, rows, {},
           emitStart(b, group, tile, rows.getExtent(), /*overlaps=*/true), tile,
           isFirstRun, [&](ParallelOp loop, RowValues values) {
             return emitRun(b, loop, values, tile > 1 ? tile : kWidth, runIndex,
                            run);
           });

  kernel->setAttr(attr::kTasks, b.getI64IntegerAttr(tasks));
  kernel->setAttr(attr::kGrain,
                  b.getI64IntegerAttr(llvm::divideCeil(
                      kGrainWork, estimateWork(rows) / tasks + 1)));
  rows.erase();
  return success();
}

struct MapToCpu : impl::MapToCpuBase<MapToCpu> {
  void runOnOperation() override {
    auto kernels = dyn_cast_or_null<ModuleOp>(getKernelModule(getOperation()));
    if (!kernels)
      return;
    for (auto kernel : kernels.getOps<func::FuncOp>())
      if (!kernel->hasAttr(attr::kTasks) && failed(mapKernel(kernel)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::fp8
