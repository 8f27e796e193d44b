//===- Widen.cpp - Runs the body of a lane loop on vectors ----------------===//
//
// A scalar of the body becomes a vector only if it must. One that is the same
// in all lanes stays scalar, as does an index that steps evenly through them:
// that is what lets an access be one vector load, rather than a gather.
//
//===----------------------------------------------------------------------===//

#include "Codegen/Widen.h"
#include "fp8/Dialect/Program.h"
#include "fp8/Passes.h"

#include <numeric>

namespace mlir::fp8 {
namespace {

/// A power of two, up to 16, that divides `index` whatever its variables hold.
int64_t getKnownMultiple(Value index) {
  constexpr int64_t kMost = 16;
  if (std::optional<int64_t> constant = getConstantIntValue(index))
    return std::gcd(*constant, kMost);
  Operation *op = index.getDefiningOp();
  if (!isa_and_nonnull<arith::AddIOp, arith::SubIOp, arith::MulIOp,
                       arith::RemUIOp>(op))
    return 1;
  int64_t lhs = getKnownMultiple(op->getOperand(0));
  int64_t rhs = getKnownMultiple(op->getOperand(1));
  return isa<arith::MulIOp>(op) ? std::min(lhs * rhs, kMost)
                                : std::min(lhs, rhs);
}

/// Buffers are aligned to more than any access needs.
llvm::Align getAlignment(Value buffer, Value index) {
  return llvm::Align(
      std::min<int64_t>(16, getKnownMultiple(index) *
                                getElementBytes(getElementTypeOrSelf(buffer))));
}

/// Transposes a square tile whose side is a power of two, by perfect shuffles.
SmallVector<Value> transposeTile(LocBuilder &b, SmallVector<Value> tile) {
  int64_t side = tile.size(), half = side / 2;
  for (int64_t round = 1; round < side; round *= 2) {
    SmallVector<Value> shuffled;
    for (int64_t row : llvm::seq(side)) {
      SmallVector<int64_t> mask;
      for (int64_t lane : llvm::seq(side))
        mask.push_back(row % 2 * half + lane / 2 + lane % 2 * side);
      shuffled.push_back(vector::ShuffleOp::create(b, tile[row / 2],
                                                   tile[row / 2 + half], mask));
    }
    tile = shuffled;
  }
  return tile;
}

class Widener {
public:
  Widener(LocBuilder &b, ParallelOp loop, RowValues rows, int64_t width)
      : b(b), loop(loop), rows(rows), width(width) {}

  SmallVector<Value> run(Value first) {
    SmallVector<Value> yielded;
    for (row = 0; row < rows.size(); ++row) {
      lanes = {{loop.getIndex(), {first, 1}}};
      yielded = emitBlock(*loop.getBody());
    }
    return yielded;
  }

private:
  /// A vector; or a scalar that is lane 0's value, and grows by `stride`.
  struct Lanes {
    Value value;
    int64_t stride = 0;

    bool isVector() const { return isa<VectorType>(value.getType()); }
    bool isUniform() const { return !isVector() && stride == 0; }
  };

  Lanes get(Value value) const {
    return lanes.lookup_or(value, Lanes{rows[row].lookupOrDefault(value)});
  }

  VectorType getVectorType(Type element) const {
    return VectorType::get(width, element);
  }

  Value getVector(Value value) {
    Lanes known = get(value);
    if (known.isVector())
      return known.value;
    VectorType type = getVectorType(value.getType());
    Value vector = vector::BroadcastOp::create(b, type, known.value);
    if (known.stride == 0)
      return vector;
    auto steps = llvm::map_to_vector(
        llvm::seq(width), [&](int64_t lane) { return lane * known.stride; });
    return arith::AddIOp::create(
        b, vector, arith::ConstantOp::create(b, b.getIndexVectorAttr(steps)));
  }

  Value getLane(const Lanes &index, int64_t lane) {
    if (index.isVector())
      return vector::ExtractOp::create(b, index.value, lane);
    return b.createOrFold<arith::AddIOp>(index.value,
                                         createIndex(b, lane * index.stride));
  }

  SmallVector<Value> emitBlock(Block &block) {
    for (Operation &op : block.without_terminator()) {
      if (auto load = dyn_cast<memref::LoadOp>(op); load && !isUniform(&op))
        lanes[load] = {emitLoad(load)};
      else if (auto store = dyn_cast<memref::StoreOp>(op))
        emitStore(store);
      else if (auto serial = dyn_cast<scf::ForOp>(op))
        emitSerialLoop(serial);
      else if (auto branch = dyn_cast<scf::IfOp>(op))
        emitBranch(branch);
      else
        emitArithmetic(&op);
    }
    return llvm::map_to_vector(block.getTerminator()->getOperands(),
                               [&](Value value) { return getVector(value); });
  }

  bool isUniform(Operation *op) const {
    return llvm::all_of(op->getOperands(), [&](Value operand) {
      return get(operand).isUniform();
    });
  }

  /// Whether all lanes get the same quotient, and so share a block's scale.
  bool isWithinOneBlock(Operation *division) const {
    Lanes index = get(division->getOperand(0));
    std::optional<int64_t> block = getConstantIntValue(division->getOperand(1));
    return index.stride == 1 && block && *block % width == 0 &&
           getKnownMultiple(index.value) % width == 0;
  }

  /// The stride of `op`'s results, if they can stay scalar.
  std::optional<int64_t> getStride(Operation *op) const {
    if (isUniform(op))
      return 0;
    if (isa<arith::DivUIOp>(op) && isWithinOneBlock(op))
      return 0;
    if (!isa<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op))
      return std::nullopt;
    Lanes lhs = get(op->getOperand(0)), rhs = get(op->getOperand(1));
    if (lhs.isVector() || rhs.isVector())
      return std::nullopt;
    if (!isa<arith::MulIOp>(op))
      return lhs.stride + (isa<arith::AddIOp>(op) ? rhs.stride : -rhs.stride);
    if (std::optional<int64_t> factor = getConstantIntValue(rhs.value))
      return lhs.stride * *factor;
    return std::nullopt;
  }

  void emitArithmetic(Operation *op) {
    std::optional<int64_t> stride = getStride(op);
    IRMapping operands;
    for (Value operand : op->getOperands())
      operands.map(operand, stride ? get(operand).value : getVector(operand));
    Operation *clone = b.clone(*op, operands);
    for (auto [from, to] : llvm::zip(op->getResults(), clone->getResults())) {
      if (!stride)
        to.setType(getVectorType(to.getType()));
      lanes[from] = {to, stride.value_or(0)};
    }
  }

  void emitSerialLoop(scf::ForOp op) {
    auto inits = llvm::map_to_vector(
        op.getInitArgs(), [&](Value init) { return getVector(init); });
    auto wide = scf::ForOp::create(b, get(op.getLowerBound()).value,
                                   get(op.getUpperBound()).value,
                                   get(op.getStep()).value, inits);
    wide->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(wide.getBody());
    for (auto [from, to] : llvm::zip(op.getBody()->getArguments(),
                                     wide.getBody()->getArguments()))
      lanes[from] = {to};
    // A loop without results is built with its terminator.
    if (SmallVector<Value> next = emitBlock(*op.getBody()); !next.empty())
      scf::YieldOp::create(b, next);
    for (auto [from, to] : llvm::zip(op.getResults(), wide.getResults()))
      lanes[from] = {to};
  }

  /// All lanes take it or none, and it has no `else`.
  void emitBranch(scf::IfOp op) {
    auto branch = scf::IfOp::create(b, get(op.getCondition()).value);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(branch.thenBlock());
    emitBlock(*op.thenBlock());
  }

  /// Whether `access` goes to memory by columns of the tile.
  bool isTiled(Operation *access) const {
    return rows.size() > 1 && access->hasAttr(attr::kRowGroup) &&
           access->getParentOp() == loop;
  }

  Value emitLoad(memref::LoadOp op) {
    Value buffer = get(op.getMemRef()).value;
    Lanes index = get(op.getIndices().front());
    VectorType type = getVectorType(op.getType());
    auto loadVector = [&](Value position) -> Value {
      return vector::LoadOp::create(b, type, buffer, position,
                                    /*nontemporal=*/false,
                                    getAlignment(buffer, position));
    };
    if (index.stride == 1)
      return loadVector(index.value);
    if (isTiled(op) && row > 0)
      return tiles[op].vectors[row];

    SmallVector<Value> loaded;
    for (int64_t lane : llvm::seq(width))
      loaded.push_back(isTiled(op) ? loadVector(getLane(index, lane))
                                   : memref::LoadOp::create(
                                         b, buffer, getLane(index, lane)));
    if (!isTiled(op))
      return vector::FromElementsOp::create(b, type, loaded);
    tiles[op].vectors = transposeTile(b, loaded);
    return tiles[op].vectors.front();
  }

  void emitStore(memref::StoreOp op) {
    Value buffer = get(op.getMemRef()).value, vector = getVector(op.getValue());
    Lanes index = get(op.getIndices().front());
    auto storeVector = [&](Value values, Value position) {
      vector::StoreOp::create(b, values, buffer, position,
                              /*nontemporal=*/false,
                              getAlignment(buffer, position));
    };
    if (index.stride == 1)
      return storeVector(vector, index.value);
    if (!isTiled(op)) {
      for (int64_t lane : llvm::seq(width))
        memref::StoreOp::create(b, vector::ExtractOp::create(b, vector, lane),
                                buffer, getLane(index, lane));
      return;
    }

    Tile &tile = tiles[op];
    if (row == 0)
      tile.index = index;
    tile.vectors.push_back(vector);
    if (tile.vectors.size() == rows.size())
      for (auto [lane, column] :
           llvm::enumerate(transposeTile(b, tile.vectors)))
        storeVector(column, getLane(tile.index, lane));
  }

  /// The rows of a transposing access, and where the first of them lies.
  struct Tile {
    SmallVector<Value> vectors;
    Lanes index;
  };

  LocBuilder &b;
  ParallelOp loop;
  RowValues rows;
  int64_t width;
  size_t row = 0;
  DenseMap<Value, Lanes> lanes;
  DenseMap<Operation *, Tile> tiles;
};

Value addToScalar(LocBuilder &b, Value total, Value terms) {
  auto product = terms.getDefiningOp<arith::MulFOp>();
  if (!product)
    return arith::AddFOp::create(
        b, total, foldVector(b, arith::AtomicRMWKind::addf, terms));
  ValueRange left =
      vector::ToElementsOp::create(b, product.getLhs()).getResults();
  ValueRange right =
      vector::ToElementsOp::create(b, product.getRhs()).getResults();
  for (auto [lhs, rhs] : llvm::zip(left, right))
    total = math::FmaOp::create(b, lhs, rhs, total);
  return total;
}

} // namespace

SmallVector<Value> emitLaneStep(LocBuilder &b, ParallelOp loop, RowValues rows,
                                Value first, int64_t width, ValueRange totals) {
  SmallVector<Value> terms = Widener(b, loop, rows, width).run(first);
  for (auto [index, term, total] : llvm::enumerate(terms, totals))
    term = isa<VectorType>(total.getType())
               ? arith::getReductionOp(loop.getFold(index), b, b.getLoc(),
                                       total, term)
               : addToScalar(b, total, term);
  return terms;
}

} // namespace mlir::fp8
