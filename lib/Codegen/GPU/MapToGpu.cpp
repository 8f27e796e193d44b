//===- MapToGpu.cpp - Maps kernels to blocks and threads ------------------===//
//
// A team of threads takes a row, and its members take vectors of lanes in turn,
// so a warp reads consecutive memory. A row that nothing folds is shared among
// several blocks. Where a kernel transposes, a thread takes a square tile and
// turns it in registers, so both sides move whole vectors.
//
//===----------------------------------------------------------------------===//

#include "Codegen/GPU/Cooperate.h"
#include "Codegen/Widen.h"
#include "fp8/Dialect/Program.h"
#include "fp8/Passes.h"

#include <numeric>

namespace mlir::fp8 {

#define GEN_PASS_DEF_MAPTOGPU
#include "fp8/Passes.h.inc"

namespace {

constexpr int64_t kBlockSize = 256;
/// A tile takes so many registers that only small blocks share a
/// multiprocessor.
constexpr int64_t kTransposingBlockSize = 128;
constexpr int64_t kAccessBytes = 16;
/// With teams of this size, a warp covers whole sectors on both sides of a
/// tile.
constexpr int64_t kTransposingTeam = 8;
/// Threads enough to fill a GPU. Past that, each folds several vectors itself.
constexpr int64_t kPlentyOfThreads = 1 << 18, kStepsPerFold = 4;
constexpr int64_t kMostBlocks = std::numeric_limits<int32_t>::max();

int64_t countFloatOps(ParallelOp loop) {
  int64_t count = 0;
  loop.getBody()->walk([&](Operation *op) {
    count += llvm::any_of(op->getResultTypes(), llvm::IsaPred<FloatType>);
  });
  return count;
}

/// The lanes in a vector: a full access of the narrowest type that is moved.
/// With several wide tensors and much arithmetic, 16 would take all registers.
int64_t chooseWidth(ParallelOp loop) {
  int64_t bytes = sizeof(double);
  auto count = [&](Value index, Type type) {
    if (loop->isAncestor(index.getParentBlock()->getParentOp()))
      bytes = std::min(bytes, getElementBytes(type));
  };
  loop.walk(
      [&](memref::LoadOp op) { count(op.getIndices()[0], op.getType()); });
  loop.walk([&](memref::StoreOp op) {
    count(op.getIndices()[0], op.getValue().getType());
  });
  constexpr int64_t kMuchArithmetic = 24;
  if (loop.getNumResults() > 0 && countFloatOps(loop) > kMuchArithmetic &&
      !loop.getOps<memref::StoreOp>().empty())
    bytes = std::max<int64_t>(bytes, 2);
  return std::gcd<int64_t>(kAccessBytes / bytes, loop.getExtent());
}

/// A thread's registers hold a tile of 16 x 16 only if it is the one tile, and
/// is gathered for a store, whose rows arrive packed; choosing between codes
/// unpacks them. Every other access is repeated for each of the tile's rows,
/// and so takes some too. So is all arithmetic, which must fit the instruction
/// cache.
int64_t getLargestTile(ParallelOp rows) {
  constexpr int64_t kManyAccesses = 12, kManyOps = 8;
  int64_t weight = 0, accesses = 0;
  rows.getBody()->walk([&](Operation *op) {
    accesses += isa<memref::LoadOp, memref::StoreOp>(op);
    if (op->hasAttr(attr::kRowGroup))
      weight += isa<memref::StoreOp>(op) ? 1 : 2;
    if (auto choice = dyn_cast<arith::SelectOp>(op))
      weight += choice.getType().isFloat(8);
  });
  if (weight > 4 || accesses > kManyAccesses)
    return 4;
  return weight <= 1 && countFloatOps(rows) <= kManyOps ? 16 : 8;
}

/// What `loop`'s folds start from. Dot products come many to a thread, so each
/// gets one register rather than a vector of them.
SmallVector<Value> createTotals(LocBuilder &b, ParallelOp loop, int64_t width) {
  SmallVector<Value> totals = createIdentities(b, loop, width);
  for (auto [index, term] :
       llvm::enumerate(loop.getBody()->getTerminator()->getOperands())) {
    auto product = term.getDefiningOp<arith::MulFOp>();
    if (product && loop.getFold(index) == arith::AtomicRMWKind::addf &&
        bitEnumContainsAll(product.getFastmath(),
                           arith::FastMathFlags::contract))
      totals[index] =
          b.createOrFold<vector::ExtractOp>(totals[index], int64_t{0});
  }
  return totals;
}

/// How one loop over rows is spread over the grid.
class Mapping {
public:
  /// Given its size, one block runs the whole loop.
  explicit Mapping(ParallelOp rows, std::optional<int64_t> oneBlock = {})
      : rows(rows) {
    RowsSummary summary(rows);
    tile = std::min(summary.getTile(kAccessBytes), getLargestTile(rows));
    blockSize =
        oneBlock.value_or(tile > 1 ? kTransposingBlockSize : kBlockSize);
    groups = rows.getExtent() / tile;
    int64_t steps = 1;
    for (ParallelOp loop : summary.laneLoops)
      steps = std::max<int64_t>(steps, loop.getExtent() / getWidth(loop));

    int64_t wanted = steps;
    if (summary.hasFolds && groups * steps > kPlentyOfThreads)
      wanted = std::max(steps / kStepsPerFold, std::min(steps, kWarpSize));
    team = std::min<int64_t>(llvm::PowerOf2Ceil(wanted),
                             tile > 1 ? kTransposingTeam : blockSize);
    runs = summary.hasFolds || oneBlock ? 1 : llvm::divideCeil(steps, team);
    blocks = llvm::divideCeil(groups, blockSize / team) * runs;
  }

  int64_t getBlocks() const { return blocks; }
  int64_t getBlockSize() const { return blockSize; }

  void emit(LocBuilder &b, gpu::GPUFuncOp kernel, const IRMapping &outer,
            Value block) const {
    auto divide = [&](Value value, int64_t divisor) {
      return std::pair(
          b.createOrFold<arith::DivUIOp>(value, createIndex(b, divisor)),
          b.createOrFold<arith::RemUIOp>(value, createIndex(b, divisor)));
    };
    auto combine = [&](Value high, int64_t unit, Value low) {
      return b.createOrFold<arith::AddIOp>(
          b.createOrFold<arith::MulIOp>(high, createIndex(b, unit)), low);
    };
    auto [teamIndex, member] =
        divide(gpu::ThreadIdOp::create(b, gpu::Dimension::x), team);
    auto [rowBlock, run] = divide(block, runs);
    Value group = combine(rowBlock, blockSize / team, teamIndex);
    Value firstStep = combine(run, team, member);

    // Teams past the last row must still meet the others at shuffles and
    // barriers. They read that row, take no lanes, and store nothing.
    Value zero = createIndex(b, 0);
    Value isLeader =
        arith::CmpIOp::create(b, arith::CmpIPredicate::eq, firstStep, zero);
    Value isActive = arith::ConstantIntOp::create(b, 1, 1);
    if (groups % (blockSize / team) != 0) {
      isActive = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, group,
                                       createIndex(b, groups));
      isLeader = arith::AndIOp::create(b, isLeader, isActive);
      group = arith::MinUIOp::create(b, group, createIndex(b, groups - 1));
    }

    emitRows(b, rows, outer, combine(group, tile, zero), tile, isLeader,
             [&](ParallelOp loop, RowValues values) {
               SmallVector<Value> results =
                   emitSteps(b, loop, values, firstStep, isActive);
               for (auto [index, result] : llvm::enumerate(results))
                 result = foldOverTeam(
                     b, kernel, blockSize, team, loop.getFold(index),
                     foldVector(b, loop.getFold(index), result));
               return results;
             });
  }

private:
  int64_t getWidth(ParallelOp loop) const {
    return tile > 1 ? tile : chooseWidth(loop);
  }

  /// This thread's vectors of `loop`. The loop counts rounds, whose number is a
  /// constant, so that it can be unrolled and its loads issued together.
  SmallVector<Value> emitSteps(LocBuilder &b, ParallelOp loop, RowValues values,
                               Value firstStep, Value isActive) const {
    int64_t width = getWidth(loop), steps = loop.getExtent() / width;
    int64_t stride = team * runs;
    auto emitRound = [&](OpBuilder &nested, Location loc, Value round,
                         ValueRange totals) {
      LocBuilder b(loc, nested);
      Value step = arith::AddIOp::create(
          b, firstStep,
          arith::MulIOp::create(b, round, createIndex(b, stride)));
      Value hasStep = isActive;
      if (steps % stride != 0)
        hasStep = arith::AndIOp::create(
            b, isActive,
            arith::CmpIOp::create(b, arith::CmpIPredicate::ult, step,
                                  createIndex(b, steps)));
      auto guarded = scf::IfOp::create(
          b, hasStep,
          [&](OpBuilder &nested, Location loc) {
            LocBuilder b(loc, nested);
            Value first = arith::MulIOp::create(b, step, createIndex(b, width));
            scf::YieldOp::create(
                b, emitLaneStep(b, loop, values, first, width, totals));
          },
          [&](OpBuilder &b, Location loc) {
            scf::YieldOp::create(b, loc, totals);
          });
      scf::YieldOp::create(b, guarded.getResults());
    };
    return scf::ForOp::create(b, createIndex(b, 0),
                              createIndex(b, llvm::divideCeil(steps, stride)),
                              createIndex(b, 1), createTotals(b, loop, width),
                              emitRound)
        .getResults();
  }

  ParallelOp rows;
  /// The rows that a team takes at once, and how many such groups there are.
  int64_t tile, groups;
  /// The threads of a team, and how many blocks share its rows.
  int64_t team, runs;
  int64_t blockSize, blocks;
};

/// Left alone, ptxas may unroll a loop whole and issue all its loads at once,
/// until their registers spill.
void limitUnrolling(scf::ForOp loop) {
  constexpr int64_t kLoadsInFlight = 16;
  int64_t loads = llvm::range_size(loop.getOps<memref::LoadOp>());
  if (loads == 0 || !loop.getOps<scf::ForOp>().empty())
    return;
  Builder b(loop);
  auto count = b.getI32IntegerAttr(llvm::divideCeil(kLoadsInFlight, loads));
  auto unroll =
      LLVM::LoopUnrollAttr::get(b.getContext(), {}, count, {}, {}, {}, {}, {});
  loop->setAttr("loop_annotation", LLVM::LoopAnnotationAttr::get(
                                       b.getContext(), {}, {}, {}, unroll, {},
                                       {}, {}, {}, {}, {}, {}, {}, {}, {}, {}));
}

LogicalResult mapKernel(LocBuilder &b, func::FuncOp source) {
  auto loops = llvm::to_vector(source.getOps<ParallelOp>());
  if (loops.empty() || loops.size() > 2 ||
      (loops.size() == 2 && loops.back().getExtent() != 1))
    return source.emitOpError(
        "needs a loop over rows, and at most a second of one row");
  Mapping main(loops.front());
  if (main.getBlocks() > kMostBlocks)
    return source.emitOpError("needs more blocks than a GPU can launch");

  source.walk(limitUnrolling);
  auto kernel =
      gpu::GPUFuncOp::create(b, source.getName(), source.getFunctionType());
  kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
  kernel.setKnownBlockSize(
      ArrayRef<int32_t>{static_cast<int32_t>(main.getBlockSize()), 1, 1});
  kernel.setKnownGridSize(
      ArrayRef<int32_t>{static_cast<int32_t>(main.getBlocks()), 1, 1});
  kernel->setAttr(attr::kTasks, b.getI64IntegerAttr(main.getBlocks()));
  kernel->setAttr(attr::kThreads, b.getI64IntegerAttr(main.getBlockSize()));

  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(&kernel.front());
  b.setInsertionPoint(gpu::ReturnOp::create(b));
  IRMapping outer;
  outer.map(source.getArguments(), kernel.getArguments());
  for (Operation &op : source.front().without_terminator())
    if (!isa<ParallelOp>(op))
      b.clone(op, outer);
  main.emit(b, kernel, outer, gpu::BlockIdOp::create(b, gpu::Dimension::x));
  if (loops.size() == 2) {
    Value isLast = electLastBlock(b, kernel, main.getBlocks());
    b.setInsertionPointToStart(scf::IfOp::create(b, isLast).thenBlock());
    Mapping(loops.back(), main.getBlockSize())
        .emit(b, kernel, outer, createIndex(b, 0));
  }
  return success();
}

struct MapToGpu : impl::MapToGpuBase<MapToGpu> {
  void runOnOperation() override {
    auto kernels = dyn_cast_or_null<ModuleOp>(getKernelModule(getOperation()));
    if (!kernels)
      return;
    LocBuilder b(kernels.getLoc(), kernels);
    b.setInsertionPointToStart(
        gpu::GPUModuleOp::create(b, kKernelModule).getBody());
    for (auto kernel : kernels.getOps<func::FuncOp>()) {
      b.setLoc(kernel.getLoc());
      if (failed(mapKernel(b, kernel)))
        return signalPassFailure();
    }
    kernels.erase();
  }
};

} // namespace
} // namespace mlir::fp8
