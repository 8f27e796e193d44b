//===- KernelBuilder.cpp - Writes a fusion as scalar code -----------------===//
//
// Roots fall into stages: one that reads a fold comes a stage after it. A stage
// computes its per-row values, then loops over lanes. Elements are computed on
// demand, so a later stage recomputes those that it needs of an earlier one.
//
//===----------------------------------------------------------------------===//

#include "Fusion/KernelBuilder.h"
#include "Fusion/Buffers.h"
#include "fp8/Passes.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "llvm/ADT/ScopedHashTable.h"

namespace mlir::fp8 {
namespace {

class KernelBuilder {
public:
  KernelBuilder(LocBuilder &b, const Fusion &fusion,
                const DenseSet<Operation *> &inlined,
                const DenseMap<Value, Value> &buffers)
      : b(b), fusion(fusion), inlined(inlined), buffers(buffers),
        rowLoop(getRowLoop(fusion)), space(b.getContext(), rowLoop.extent, 1) {}

  void run() {
    SmallVector<SmallVector<Root>> stages;
    DenseMap<Operation *, unsigned> readyAt;
    for (linalg::GenericOp op : fusion.roots) {
      Root root(op, fusion.rows);
      unsigned stage = 0;
      for (const Read &read : getReads(root, inlined))
        if (read.tensor)
          stage = std::max(stage, readyAt.lookup(read.tensor.getDefiningOp()));
      readyAt[op] = stage + root.isFold;
      stages.resize(std::max<size_t>(stages.size(), stage + 1));
      for (int64_t first : rowLoop.firsts)
        stages[stage].emplace_back(op, rowLoop, first);
    }

    createLoop(rowLoop.extent, {}, [&](Value row) {
      variables = {row, row};
      for (ArrayRef<Root> stage : stages) {
        llvm::MapVector<int64_t, SmallVector<Root>> loops;
        for (const Root &root : stage) {
          if (root.getLanes() == 1)
            finishRow(root, compute(root.op, root.loops));
          else if (root.isFold || isStored(root))
            loops[root.getLanes()].push_back(root);
        }
        for (ArrayRef<Root> roots : loops.values())
          emitLanes(roots);
      }
      return SmallVector<Value>();
    });
  }

private:
  using Elements = llvm::ScopedHashTable<std::pair<Value, AffineExpr>, Value>;

  bool isStored(const Root &root) const {
    return llvm::any_of(root.op->getResults(),
                        [&](Value result) { return buffers.contains(result); });
  }

  /// Offsets are needed only to tell the rows of one iteration apart.
  Value &getRowValue(Value tensor, AffineExpr offset) {
    return rowValues[{tensor, rowLoop.firsts.size() > 1 ? offset : nullptr}];
  }

  ParallelOp createLoop(int64_t extent, ArrayRef<Root> folds,
                        function_ref<SmallVector<Value>(Value)> emitBody) {
    SmallVector<Type> types;
    SmallVector<StringRef> kinds;
    for (const Root &root : folds) {
      types.push_back(getElementTypeOrSelf(root.op->getResult(0)));
      kinds.push_back(arith::stringifyAtomicRMWKind(matchFold(root.op)->kind));
    }
    auto loop = ParallelOp::create(
        b, types, extent, folds.empty() ? nullptr : b.getStrArrayAttr(kinds));
    OpBuilder::InsertionGuard guard(b);
    Elements::ScopeTy scope(elements);
    b.createBlock(&loop.getRegion(), {}, b.getIndexType(), b.getLoc());
    YieldOp::create(b, emitBody(loop.getIndex()));
    return loop;
  }

  void emitLanes(ArrayRef<Root> roots) {
    IndexSpace rowSpace = std::exchange(space, roots.front().space);
    auto folds = llvm::filter_to_vector<1>(
        roots, [](const Root &root) { return root.isFold; });
    ParallelOp loop =
        createLoop(roots.front().getLanes(), folds, [&](Value lane) {
          variables[IndexSpace::kLane] = lane;
          SmallVector<Value> terms;
          for (const Root &root : roots) {
            if (root.isFold)
              terms.push_back(
                  emitBody(root.op, root.loops, {}, matchFold(root.op)->term)
                      .front());
            else
              store(root, compute(root.op, root.loops));
          }
          return terms;
        });
    space = rowSpace;

    for (auto [root, folded] : llvm::zip(folds, loop.getResults())) {
      Value init = read(*root.op.getDpsInitOperand(0), root.loops);
      finishRow(root, arith::getReductionOp(matchFold(root.op)->kind, b,
                                            b.getLoc(), init, folded));
    }
  }

  void finishRow(const Root &root, ValueRange values) {
    OpBuilder::InsertionGuard guard(b);
    for (auto [index, value] : llvm::enumerate(values))
      getRowValue(root.op->getResult(index), root.getOffset(index)) = value;
    // All rows compute a root of one element, and the first stores it.
    if (isStored(root) && getNumElements(root.op->getResult(0)) < fusion.rows) {
      Value isFirst =
          arith::CmpIOp::create(b, arith::CmpIPredicate::eq,
                                variables[IndexSpace::kRow], createIndex(b, 0));
      b.setInsertionPointToStart(scf::IfOp::create(b, isFirst).thenBlock());
    }
    Elements::ScopeTy scope(elements);
    store(root, values);
  }

  void store(const Root &root, ValueRange values) {
    for (auto [index, result, value] :
         llvm::enumerate(root.op->getResults(), values)) {
      AffineExpr offset = root.getOffset(index);
      elements.insert({result, offset}, value);
      Value buffer = buffers.lookup(result);
      if (!buffer)
        continue;
      Value stored = toBufferElement(b, value);
      markRowGroup(memref::StoreOp::create(b, stored, buffer,
                                           space.emit(b, offset, variables)),
                   offset);
    }
  }

  Value load(Value tensor, Value position, AffineExpr offset = {}) {
    auto op = memref::LoadOp::create(b, buffers.lookup(tensor), position);
    if (offset)
      markRowGroup(op, offset);
    return fromBufferElement(b, op, getElementTypeOrSelf(tensor));
  }

  void markRowGroup(Operation *access, AffineExpr offset) {
    if (int64_t group = space.getRowGroup(offset); group > 1)
      access->setAttr(attr::kRowGroup, b.getI64IntegerAttr(group));
  }

  Value read(OpOperand &operand, ArrayRef<AffineExpr> loops) {
    Value tensor = stripViews(operand.get());
    if (!isa<TensorType>(tensor.getType()))
      return b.clone(*tensor.getDefiningOp())->getResult(0);
    AffineExpr offset = getOffsetAt(operand, loops, space);
    if (Value value = getRowValue(tensor, offset))
      return value;
    if (Value value = elements.lookup({tensor, offset}))
      return value;

    Value value;
    auto op = tensor.getDefiningOp<linalg::GenericOp>();
    if (inlined.contains(op) || llvm::is_contained(fusion.roots, op)) {
      auto result = cast<OpResult>(tensor);
      value = compute(
          op, getLoopsAt(result, offset, space))[result.getResultNumber()];
    } else {
      value = load(tensor, space.emit(b, offset, variables), offset);
    }
    elements.insert({tensor, offset}, value);
    return value;
  }

  /// `op`'s results at `loops`, running serially those that are null.
  SmallVector<Value> compute(linalg::GenericOp op, const Indices &loops) {
    SmallVector<Value> totals;
    for (OpOperand &init : op.getDpsInitsMutable())
      totals.push_back(
          op.payloadUsesValueFromOperand(&init) ? read(init, loops)
          : op.getNumReductionLoops() == 0
              ? Value()
              : arith::ConstantOp::create(
                    b, b.getZeroAttr(getElementTypeOrSelf(init.get()))));
    return iterate(op, loops, totals);
  }

  SmallVector<Value> iterate(linalg::GenericOp op, Indices loops,
                             ValueRange totals) {
    AffineExpr *serial = llvm::find(loops, AffineExpr());
    if (serial == loops.end())
      return emitBody(op, loops, totals,
                      op.getBody()->getTerminator()->getOperands());
    int64_t extent = op.getStaticLoopRanges()[serial - loops.begin()];
    if (extent == 1) {
      *serial = b.getAffineConstantExpr(0);
      return iterate(op, loops, totals);
    }

    auto loop = scf::ForOp::create(b, createIndex(b, 0), createIndex(b, extent),
                                   createIndex(b, 1), totals);
    OpBuilder::InsertionGuard guard(b);
    Elements::ScopeTy scope(elements);
    b.setInsertionPointToStart(loop.getBody());
    *serial = space.add(extent);
    variables.push_back(loop.getInductionVar());
    scf::YieldOp::create(b, iterate(op, loops, loop.getRegionIterArgs()));
    variables.pop_back();
    space.dropLast();
    return loop.getResults();
  }

  /// Clones as much of `op`'s body as `wanted` needs.
  SmallVector<Value> emitBody(linalg::GenericOp op, const Indices &loops,
                              ValueRange totals, ValueRange wanted) {
    IRMapping mapping;
    mapping.map(op.getRegionOutputArgs(), totals);
    return llvm::map_to_vector(wanted, [&](Value value) {
      return emitValue(op, loops, value, mapping);
    });
  }

  Value emitValue(linalg::GenericOp op, const Indices &loops, Value value,
                  IRMapping &mapping) {
    if (mapping.contains(value))
      return mapping.lookup(value);
    Operation *source = value.getDefiningOp();
    if (!source) {
      mapping.map(
          value,
          read(*op.getMatchingOpOperand(cast<BlockArgument>(value)), loops));
      return mapping.lookup(value);
    }

    SmallVector<Value> scalars;
    for (Value operand : source->getOperands())
      if (!isa<TensorType>(operand.getType()))
        scalars.push_back(emitValue(op, loops, operand, mapping));
    if (auto index = dyn_cast<linalg::IndexOp>(source))
      mapping.map(value, space.emit(b, loops[index.getDim()], variables));
    else if (auto apply = dyn_cast<affine::AffineApplyOp>(source))
      mapping.map(
          value, affine::expandAffineMap(b, b.getLoc(), apply.getMap(), scalars)
                     ->front());
    else if (auto extract = dyn_cast<tensor::ExtractOp>(source))
      mapping.map(value, emitExtract(extract, scalars));
    else
      b.clone(*source, mapping);
    return mapping.lookup(value);
  }

  Value emitExtract(tensor::ExtractOp op, ValueRange indices) {
    if (getNumElements(op.getTensor()) == 0)
      return arith::ConstantOp::create(b, b.getZeroAttr(op.getType()));
    return load(stripViews(op.getTensor()), emitPosition(b, op, indices));
  }

  LocBuilder &b;
  const Fusion &fusion;
  const DenseSet<Operation *> &inlined;
  const DenseMap<Value, Value> &buffers;
  RowLoop rowLoop;

  /// The loops around the insertion point, and their variables.
  IndexSpace space;
  SmallVector<Value> variables;
  DenseMap<std::pair<Value, AffineExpr>, Value> rowValues;
  Elements elements;
};

} // namespace

void emitFusion(LocBuilder &b, const Fusion &fusion,
                const DenseSet<Operation *> &inlined,
                const DenseMap<Value, Value> &buffers) {
  KernelBuilder(b, fusion, inlined, buffers).run();
}

} // namespace mlir::fp8
