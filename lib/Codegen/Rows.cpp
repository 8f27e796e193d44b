//===- Rows.cpp - The code around a kernel's lane loops -------------------===//

#include "Codegen/Widen.h"
#include "fp8/Dialect/Program.h"
#include "fp8/Passes.h"

#include <numeric>

namespace mlir::fp8 {

RowsSummary::RowsSummary(ParallelOp rows)
    : laneLoops(rows.getBody()->getOps<ParallelOp>()), rows(rows) {
  for (ParallelOp loop : laneLoops) {
    lanes = std::max<int64_t>(lanes, loop.getExtent());
    hasFolds |= loop.getNumResults() > 0;
  }
}

int64_t RowsSummary::getTile(int64_t tileBytes, bool mayOverlap) const {
  constexpr int64_t kLongExtent = 64;
  int64_t tile = 16;
  auto fit = [&](int64_t extent, bool isWhole) {
    if (!mayOverlap || !isWhole || extent < kLongExtent)
      tile = std::gcd(tile, extent);
  };
  bool transposes = false;
  for (ParallelOp loop : laneLoops) {
    fit(loop.getExtent(), /*isWhole=*/true);
    for (Operation &op : *loop.getBody()) {
      auto group = op.getAttrOfType<IntegerAttr>(attr::kRowGroup);
      if (!group)
        continue;
      Value element =
          isa<memref::LoadOp>(op) ? op.getResult(0) : op.getOperand(0);
      fit(group.getInt(),
          std::cmp_equal(group.getInt(), ParallelOp(rows).getExtent()));
      tile = std::min(tile, tileBytes / getElementBytes(element.getType()));
      transposes = true;
    }
  }
  return transposes && !hasFolds ? tile : 1;
}

void emitRows(
    LocBuilder &b, ParallelOp rows, const IRMapping &outer, Value first,
    int64_t count, Value isLeader,
    function_ref<SmallVector<Value>(ParallelOp, RowValues)> emitLanes) {
  SmallVector<IRMapping> values(count, outer);
  for (auto [index, row] : llvm::enumerate(values))
    row.map(rows.getIndex(),
            b.createOrFold<arith::AddIOp>(first, createIndex(b, index)));

  for (Operation &op : rows.getBody()->without_terminator()) {
    if (auto loop = dyn_cast<ParallelOp>(op)) {
      values.front().map(loop.getResults(), emitLanes(loop, values));
      continue;
    }
    OpBuilder::InsertionGuard guard(b);
    if (isa<memref::StoreOp, scf::IfOp>(op))
      b.setInsertionPointToStart(scf::IfOp::create(b, isLeader).thenBlock());
    for (IRMapping &row : values)
      b.clone(op, row);
  }
}

SmallVector<Value> createIdentities(LocBuilder &b, ParallelOp loop,
                                    int64_t width) {
  return llvm::map_to_vector(loop.getResults(), [&](OpResult result) -> Value {
    Value identity =
        arith::getIdentityValue(loop.getFold(result.getResultNumber()),
                                result.getType(), b, b.getLoc());
    return vector::BroadcastOp::create(
        b, VectorType::get(width, result.getType()), identity);
  });
}

Value foldVector(LocBuilder &b, arith::AtomicRMWKind kind, Value vector) {
  if (!isa<VectorType>(vector.getType()))
    return vector;
  SmallVector<Value> terms =
      vector::ToElementsOp::create(b, vector).getResults();
  // Each sum joins the back of the queue, which makes a balanced tree.
  for (size_t next = 0; next + 1 < terms.size(); next += 2)
    terms.push_back(arith::getReductionOp(kind, b, b.getLoc(), terms[next],
                                          terms[next + 1]));
  return terms.back();
}

} // namespace mlir::fp8
