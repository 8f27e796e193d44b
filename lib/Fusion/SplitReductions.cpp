//===- SplitReductions.cpp - Makes reductions parallel, and sums wide -----===//
//
// A kernel gives each result of a reduction to one task, so a reduction with
// few results would leave most of the machine idle. It becomes two: the amax
// of [512, 2048] is that of its 512 row maxima.
//
//===----------------------------------------------------------------------===//

#include "Fusion/Reduction.h"
#include "fp8/Dialect/Builders.h"
#include "fp8/Dialect/Options.h"
#include "fp8/Dialect/Program.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_SPLITREDUCTIONS
#include "fp8/Passes.h.inc"

namespace {

/// Less work than this is done sooner than it could be shared.
constexpr int64_t kLeastWork = 32768;

/// When a reduction has results enough, and how few elements each may be left.
struct Goal {
  int64_t results, count;
};
constexpr Goal kAcrossLanes{256, 1024};
/// A GPU's thread takes a vector of results, and a GPU needs some 65,536
/// threads.
constexpr Goal kWithinLanes{131072, 64}, kWithinGpuLanes{524288, 64};

/// A reduction's loops and inputs, as they are being rearranged.
struct Nest {
  SmallVector<int64_t> extents;
  SmallVector<utils::IteratorType> types;
  SmallVector<Value> inputs;
  /// The inputs', then the result's.
  SmallVector<AffineMap> maps;
};

/// Whether `loop` is only ever a whole index, so that views can split it.
bool isSplittable(linalg::GenericOp op, unsigned loop) {
  return !op.hasIndexSemantics() &&
         llvm::all_of(op.getIndexingMapsArray(), [&](AffineMap map) {
           return llvm::all_of(map.getResults(), [&](AffineExpr index) {
             return isa<AffineDimExpr>(index) || !index.isFunctionOfDim(loop);
           });
         });
}

/// Keeps `parts` iterations in `loop`, and moves the rest to a new last loop.
void splitLoop(LocBuilder &b, Nest &nest, unsigned loop, int64_t parts) {
  AffineExpr outer = b.getAffineDimExpr(loop);
  AffineExpr inner = b.getAffineDimExpr(nest.extents.size());
  nest.extents.push_back(std::exchange(nest.extents[loop], parts) / parts);
  nest.types.push_back(utils::IteratorType::reduction);
  for (auto [position, map] : llvm::enumerate(nest.maps)) {
    SmallVector<AffineExpr> indices(map.getResults());
    for (int dim = indices.size() - 1; dim >= 0; --dim) {
      if (indices[dim] != outer)
        continue;
      SmallVector<int64_t> shape(getShape(nest.inputs[position]));
      shape[dim] = nest.extents.back();
      shape.insert(shape.begin() + dim, parts);
      indices.insert(indices.begin() + dim + 1, inner);
      nest.inputs[position] = createView(b, nest.inputs[position], shape);
    }
    map = AffineMap::get(nest.extents.size(), 0, indices, b.getContext());
  }
}

/// The reduction loops, outermost first, that the first stage runs in parallel.
SmallVector<unsigned> chooseParallelLoops(LocBuilder &b, linalg::GenericOp op,
                                          Nest &nest, bool isGpu) {
  bool isAcross = foldsAcrossLanes(op);
  Goal goal = isAcross ? kAcrossLanes : isGpu ? kWithinGpuLanes : kWithinLanes;
  int64_t results = getNumElements(op.getResult(0)),
          count = getReducedCount(op);
  SmallVector<unsigned> loops, chosen;
  op.getReductionDims(loops);
  if (results * count < kLeastWork)
    return chosen;
  llvm::erase_if(loops, [&](unsigned loop) { return nest.extents[loop] == 1; });
  for (unsigned loop : loops) {
    if (results >= goal.results)
      break;
    int64_t parts = nest.extents[loop];
    // Whole outer loops keep the rows that the op's neighbours have.
    if (count / parts < kWithinLanes.count) {
      bool isEnough =
          !chosen.empty() && count < kLeastWork && (isAcross || !isGpu);
      if (!isSplittable(op, loop) || isEnough)
        break;
      parts = std::min(count / goal.count, goal.results / results);
      while (parts > 1 && nest.extents[loop] % parts != 0)
        --parts;
      if (parts < 2 || (isAcross && count < kLeastWork))
        break;
      splitLoop(b, nest, loop, parts);
      chosen.push_back(loop);
      break;
    }
    chosen.push_back(loop);
    results *= parts;
    count /= parts;
  }
  return chosen;
}

/// `op`'s terms over `nest`, folded into `init` in that tensor's type.
Value createFold(LocBuilder &b, linalg::GenericOp op, const Fold &fold,
                 const Nest &nest, Value init) {
  auto body = [&](OpBuilder &nested, Location loc, ValueRange arguments) {
    LocBuilder b(loc, nested);
    IRMapping mapping;
    mapping.map(op.getRegionInputArgs(), arguments.drop_back());
    Operation *combine = *op.getRegionOutputArgs()[0].user_begin();
    for (Operation &inner : op.getBody()->without_terminator())
      if (&inner != combine)
        b.clone(inner, mapping);
    Value total = arguments.back();
    Value term =
        convertFloat(b, mapping.lookupOrDefault(fold.term), total.getType());
    linalg::YieldOp::create(
        b, arith::getReductionOp(fold.kind, b, loc, total, term));
  };
  return linalg::GenericOp::create(b, init.getType(), nest.inputs, init,
                                   nest.maps, nest.types, body)
      .getResult(0);
}

void split(linalg::GenericOp op, const Fold &fold, bool isGpu) {
  LocBuilder b(op.getLoc(), op);
  Type type = fold.term.getType();
  Type wide = isa<FloatType>(type) && type.getIntOrFloatBitWidth() < 32
                  ? b.getF32Type()
                  : type;
  Nest nest{op.getStaticLoopRanges(), op.getIteratorTypesArray(),
            op.getDpsInputs(), op.getIndexingMapsArray()};
  SmallVector<unsigned> loops = chooseParallelLoops(b, op, nest, isGpu);
  if (loops.empty() && wide == type)
    return;

  Value total = convertElements(b, op.getDpsInits()[0], wide);
  if (loops.empty()) {
    total = createFold(b, op, fold, nest, total);
  } else {
    // The partial results are laid out so that both stages run the same way.
    SmallVector<int64_t> shape(getShape(total)), partDims;
    int64_t dim = foldsAcrossLanes(op) ? shape.size() : 0;
    for (unsigned loop : loops) {
      nest.types[loop] = utils::IteratorType::parallel;
      nest.maps.back() =
          nest.maps.back().insertResult(b.getAffineDimExpr(loop), dim);
      shape.insert(shape.begin() + dim, nest.extents[loop]);
      partDims.push_back(dim++);
    }
    Value identity = createMap(b, RankedTensorType::get(shape, wide), {},
                               [&](LocBuilder &b, ValueRange) {
                                 return arith::getIdentityValue(fold.kind, wide,
                                                                b, b.getLoc());
                               });
    total = createReduce(b, createFold(b, op, fold, nest, identity), total,
                         partDims, fold.kind);
  }
  op.getResult(0).replaceAllUsesWith(convertElements(b, total, type));
  op.erase();
}

struct SplitReductions : impl::SplitReductionsBase<SplitReductions> {
  void runOnOperation() override {
    auto target = getOperation()->getAttrOfType<StringAttr>(attr::kTarget);
    bool isGpu = target && target != Target().str();
    getOperation().walk([&](linalg::GenericOp op) {
      if (std::optional<Fold> fold = matchFold(op))
        split(op, *fold, isGpu);
    });
  }
};

} // namespace
} // namespace mlir::fp8
