//===- Layout.cpp - How one op is spread over the mesh --------------------===//
//
// Take an amax of 256 tokens in blocks of 128, its factor split [dp:128,
// tp:64]. The input's dimension has unit 1, and takes both splits. The result's
// has unit 128: dp lands on it as dp:1, and leaves each rank within one block,
// so tp may cut that block, and the result is a partial maximum over tp.
//
// A reshape trades outer dimensions for equal parts: [3, 8] with its 8 split as
// tp:4 is [24] split as tp:12 parts [1, 1, 1].
//
//===----------------------------------------------------------------------===//

#include "Parallel/Layout.h"

#include <numeric>

namespace mlir::fp8 {

/// A rank's share is a run in each part, so beyond this many a gather is
/// better.
constexpr int64_t kMostEqualParts = 4096;

int64_t countEqualParts(const Split &split) {
  if (!split.parts)
    return 1;
  return llvm::all_equal(split.parts.asArrayRef()) ? split.parts.size() : 0;
}

static void setEqualParts(Split &split, int64_t count) {
  split.parts = count == 1
                    ? nullptr
                    : DenseI64ArrayAttr::get(split.axis.getContext(),
                                             SmallVector<int64_t>(count, 1));
}

/// Moves `dim` past the outer dimensions that the equal parts of `split` stand
/// for. `split` and `size` are then those of one element of them.
static void skipOuterDims(const ShardingRule::Dims &dims, int factor,
                          unsigned &dim, Split &split, int64_t &size) {
  // A reshape's dimensions of one factor are neighbours.
  for (; dim + 1 < dims.size() && countEqualParts(split) > 1; ++dim) {
    if (dims[dim].factor != factor)
      continue;
    int64_t extent = size / dims[dim].unit, count = countEqualParts(split);
    if (dims[dim + 1].factor != factor || count % extent != 0)
      return;
    setEqualParts(split, count / extent);
    split.chunk /= extent;
    size /= extent;
  }
}

/// What `split`, one of `all` of a factor of `size`, is in the units of `dim`.
static std::optional<Split> land(Split split, ArrayRef<Split> all, int64_t size,
                                 const ShardingRule::Dim &dim) {
  if (dim.window) {
    for (auto [part, share] :
         llvm::zip(split.getParts(size), split.getParts(split.chunk)))
      if (all.size() == 1 && part == *dim.window)
        return Split{0, split.axis, share.size};
    return std::nullopt;
  }
  // No unit may straddle two parts.
  int64_t multiple = dim.unit * split.getPartsSum();
  if (split.parts && (size % multiple != 0 || split.chunk % multiple != 0))
    return std::nullopt;
  split.chunk /= dim.unit;
  return split;
}

ShardingAttr Layout::project(MLIRContext *context,
                             const ShardingRule::Dims &dims,
                             bool isResult) const {
  SmallVector<Split> projected;
  SmallVector<StringAttr> partialAxes;
  Combiner combiner = Combiner::Sum;
  for (auto [index, factor] : llvm::enumerate(rule.factors)) {
    int64_t size = factor.size;
    unsigned dim = 0;
    SmallVector<Split, 2> all = splits[index];
    if (all.size() == 1)
      skipOuterDims(dims, index, dim, all.front(), size);
    int64_t extent = size;
    for (const Split &split : all) {
      // A split may pass to an inner dimension once ranks hold at most one
      // element of the outer.
      for (; dim < dims.size(); ++dim) {
        if (dims[dim].factor != static_cast<int>(index))
          continue;
        if (split.chunk % dims[dim].unit == 0)
          break;
        if (extent > dims[dim].unit)
          return {};
      }
      extent = std::min(extent, split.chunk);
      if (dim < dims.size()) {
        std::optional<Split> landed = land(split, all, size, dims[dim]);
        if (!landed)
          return {};
        projected.push_back({dim, split.axis, landed->chunk, landed->parts});
      } else if (isResult) {
        if (!factor.combiner)
          return {};
        partialAxes.push_back(split.axis);
        combiner = *factor.combiner;
      }
    }
  }
  return ShardingAttr::get(context, dims.size(), projected, partialAxes,
                           combiner);
}

bool Layout::tryAppend(int factor, Split split) {
  int64_t extent = rule.factors[factor].size;
  for (const Split &outer : splits[factor])
    extent = std::min(extent, outer.chunk);
  if (split.parts &&
      (rule.factors[factor].isPositional || !splits[factor].empty()))
    return false;
  if (isSettled[factor] || llvm::is_contained(usedAxes, split.axis) ||
      split.chunk < getEvenChunk(extent, mesh.getSize(split.axis)))
    return false;

  splits[factor].push_back(split);
  auto canFollow = [&](ArrayRef<ShardingRule::Dims> tensors, bool isResult) {
    return llvm::all_of(tensors, [&](const ShardingRule::Dims &dims) {
      return project(split.axis.getContext(), dims, isResult) != nullptr;
    });
  };
  if (!canFollow(rule.operands, false) || !canFollow(rule.results, true)) {
    splits[factor].pop_back();
    return false;
  }
  usedAxes.push_back(split.axis);
  return true;
}

/// The split of a concatenation under which `window`, one of its operands, is
/// dealt out as `split` says.
static std::optional<Split> joinParts(const ShardingRule &rule, int factor,
                                      Interval window, Split split) {
  SmallVector<int64_t> parts;
  int64_t divisor = 0;
  for (const ShardingRule::Dims &dims : rule.operands)
    for (const ShardingRule::Dim &dim : dims)
      if (dim.factor == factor && dim.window) {
        parts.push_back(dim.window->size);
        divisor = std::gcd(divisor, parts.back());
      }
  if (parts.empty() || split.parts ||
      split.chunk % (window.size / divisor) != 0)
    return std::nullopt;
  for (int64_t &part : parts)
    part /= divisor;
  split.parts = DenseI64ArrayAttr::get(split.axis.getContext(), parts);
  split.chunk = split.chunk / (window.size / divisor) * split.getPartsSum();
  return split;
}

void Layout::adopt(const ShardingRule::Dims &dims, ShardingAttr sharding) {
  SmallVector<SmallVector<Split, 2>> proposed(rule.factors.size());
  for (Split split : sharding.getSplits()) {
    unsigned dim = std::exchange(split.dim, 0);
    auto [factor, unit, window] = dims[dim];
    if (factor == ShardingRule::Dim::kWhole)
      continue;
    if (window) {
      if (auto joined = joinParts(rule, factor, *window, split);
          joined && sharding.getSplits(dim).size() == 1)
        proposed[factor].push_back(*joined);
      continue;
    }
    split.chunk *= unit;
    if (dim > 0 && dims[dim - 1].factor == factor && proposed[factor].empty()) {
      int64_t outer = rule.factors[factor].size / dims[dim - 1].unit;
      int64_t count = outer * countEqualParts(split);
      if (count > 0 && count <= kMostEqualParts) {
        setEqualParts(split, count);
        split.chunk *= outer;
      }
    }
    proposed[factor].push_back(split);
  }

  for (auto [factor, wanted] : llvm::enumerate(proposed))
    for (auto [depth, split] : llvm::enumerate(wanted))
      if (depth < splits[factor].size() ? splits[factor][depth] != split
                                        : !tryAppend(factor, split))
        break;
}

void Layout::settle(const ShardingRule::Dims &dims) {
  for (const ShardingRule::Dim &dim : dims)
    if (dim.factor != ShardingRule::Dim::kWhole)
      isSettled.set(dim.factor);
}

ShardingAttr fitToResult(ShardingAttr sharding) {
  SmallVector<Split> kept;
  for (unsigned dim : llvm::seq(sharding.getRank())) {
    ArrayRef<Split> along = sharding.getSplits(dim);
    bool isBatch = !along.empty() && along.front().axis == kMicrobatchAxis;
    llvm::append_range(kept, isBatch ? along.take_front(2) : along);
  }
  return ShardingAttr::get(sharding.getContext(), sharding.getRank(), kept);
}

ShardingAttr getRecordedSharding(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto func = cast<func::FuncOp>(argument.getOwner()->getParentOp());
    return getArgumentPort(func, argument.getArgNumber())
        .resolveSharding(getShape(value), Mesh::of(func));
  }
  Operation *op = value.getDefiningOp();
  if (auto reshard = dyn_cast<ReshardOp>(op))
    return reshard.getSharding();
  auto shardings = op->getAttrOfType<ArrayAttr>(attr::kSharding);
  if (!shardings || shardings.size() != op->getNumResults())
    return {};
  return cast<ShardingAttr>(shardings[cast<OpResult>(value).getResultNumber()]);
}

LogicalResult checkPropagated(func::FuncOp func) {
  for (Operation &op : func.front())
    for (Value result : op.getResults())
      if (isa<TensorType>(result.getType()) && !getRecordedSharding(result))
        return emitError(op.getLoc(), "this has no sharding; propagate first");
  return success();
}

} // namespace mlir::fp8
