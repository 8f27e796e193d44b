//===- DimTrace.cpp - Where a split of one dimension would spread ---------===//
//
// A flood fill over dimensions, forwards and backwards: two are neighbours if
// an op's rule gives them one factor. From w1's output features in a SwiGLU
// block it reaches w2's, the hidden activations', and out_proj's input
// features, which is how the three are found to belong together.
//
//===----------------------------------------------------------------------===//

#include "fp8/Dialect/Analysis.h"

#include <numeric>
#include <set>

namespace mlir::fp8 {
namespace {

/// The windows of the slices of `dim`, as ratios, if they cut it up exactly.
DenseI64ArrayAttr findParts(Value tensor, unsigned dim) {
  std::set<Interval> windows;
  int64_t extent = getShape(tensor)[dim], divisor = 0;
  for (Operation *user : tensor.getUsers())
    if (auto slice = dyn_cast<tensor::ExtractSliceOp>(user))
      if (int64_t size = slice.getStaticSizes()[dim]; size != extent) {
        windows.insert({slice.getStaticOffsets()[dim], size});
        divisor = std::gcd(divisor, size);
      }
  SmallVector<int64_t> ratios;
  int64_t end = 0;
  for (Interval window : windows) {
    if (window.begin != end || window.size == 0)
      return {};
    end += window.size;
    ratios.push_back(window.size / divisor);
  }
  return end == extent ? DenseI64ArrayAttr::get(tensor.getContext(), ratios)
                       : nullptr;
}

/// Whether slices take `dim` of a tensor apart into its elements, as they do to
/// the 3 of a fused [3, heads, depth].
bool isTakenApart(Value tensor, unsigned dim) {
  return llvm::any_of(
      traceDims({{tensor, dim}}, 1, Spread::Forwards).chunks.keys(),
      [&](DimTrace::Dim reached) {
        DenseI64ArrayAttr parts = findParts(reached.first, reached.second);
        return parts && parts.size() == getShape(tensor)[dim] &&
               parts.size() == getShape(reached.first)[reached.second];
      });
}

/// Whether `value` is an activation: made from a layer's output, state, or an
/// input of floats. Masks and biases by position are none, although ids and
/// integer masks may go into them.
bool isActivation(Value value, bool isLookedUp = false) {
  SetVector<Value> sources;
  sources.insert(value);
  // The set grows as the loop goes.
  for (size_t next = 0; next < sources.size(); ++next) {
    Value source = sources[next];
    if (auto argument = dyn_cast<BlockArgument>(source)) {
      if (!getArgumentPort(argument).isWeight &&
          (isLookedUp || isa<FloatType>(getElementTypeOrSelf(source))))
        return true;
      continue;
    }
    auto embedding = source.getDefiningOp<EmbeddingOp>();
    if (source.getDefiningOp<ProductOpInterface>() ||
        (embedding && isActivation(embedding.getIds(), /*isLookedUp=*/true)))
      return true;
    sources.insert_range(getAllOperands(source.getDefiningOp()));
  }
  return false;
}

/// How a factor is dealt out: `chunk` elements to a rank, drawn alike from
/// `parts` equal parts, which stand for the outer dimensions of a reshape.
struct Deal {
  int64_t chunk, parts;
};

class Tracer {
public:
  explicit Tracer(Spread spread) : spread(spread) {}

  DimTrace run(ArrayRef<DimTrace::Dim> seeds, int64_t chunk) {
    for (DimTrace::Dim seed : seeds) {
      trace.chunks.insert({seed, chunk});
      equalParts[seed] = 1;
    }
    // The map grows as the loop goes.
    for (size_t next = 0; next < trace.chunks.size(); ++next) {
      auto [dim, dimChunk] = trace.chunks.begin()[next];
      if (auto result = dyn_cast<OpResult>(dim.first);
          result && spread != Spread::Forwards)
        cross(result.getOwner(),
              result.getOwner()->getNumOperands() + result.getResultNumber(),
              dim.second, dimChunk);
      for (OpOperand &use : dim.first.getUses())
        if (!isa<func::ReturnOp>(use.getOwner()))
          cross(use.getOwner(), use.getOperandNumber(), dim.second, dimChunk);
    }
    return std::move(trace);
  }

private:
  /// Enters `op` at `dim` of a tensor, counted through operands, then results.
  void cross(Operation *op, unsigned entry, unsigned dim, int64_t chunk) {
    if (isa<BarrierOp, GradientOp>(op) && spread != Spread::BothWays)
      return;
    std::optional<ShardingRule> rule = isa<ReshardOp>(op)
                                           ? ShardingRule::elementwise(op)
                                           : getShardingRule(op);
    if (!rule) {
      trace.isBlocked = true;
      return;
    }
    auto tensors = llvm::to_vector(
        llvm::concat<Value>(op->getOperands(), op->getResults()));
    auto dims = llvm::to_vector(
        llvm::concat<ShardingRule::Dims>(rule->operands, rule->results));
    int factor = dims[entry][dim].factor;
    Deal deal{chunk * dims[entry][dim].unit,
              equalParts.at({tensors[entry], dim})};
    if (spread == Spread::AcrossParts && factor != ShardingRule::Dim::kWhole)
      for (unsigned outer : llvm::seq(dim))
        if (dims[entry][outer].factor == factor) {
          deal.chunk *= getShape(tensors[entry])[outer];
          deal.parts *= getShape(tensors[entry])[outer];
        }
    if (factor == ShardingRule::Dim::kWhole ||
        findLanding(tensors[entry], dims[entry], factor, deal).dim != dim) {
      trace.isBlocked = true;
      return;
    }

    require(deal.chunk, rule->factors[factor].granule);
    auto isWindow = [&](const ShardingRule::Dim &other) {
      return other.factor == factor && other.window;
    };
    if (llvm::any_of(dims.back(), isWindow))
      return crossSlice(op, *rule, factor, /*isForwards=*/entry == 0, chunk);
    if (llvm::any_of(dims.front(), isWindow)) {
      trace.isBlocked = true;
      return;
    }
    if (isa<tensor::ExpandShapeOp>(op) && entry == 0 && deal.parts == 1 &&
        spread == Spread::AcrossParts)
      deal.parts = countFusedParts(op->getResult(0), dims.back(), factor);

    for (auto [index, tensor] : llvm::enumerate(tensors)) {
      if (spread == Spread::Forwards && index < op->getNumOperands())
        continue;
      auto [next, outer] = findLanding(tensor, dims[index], factor, deal);
      if (index == entry || (next && isShared(op, tensors[entry], tensor)))
        continue;
      if (next)
        reach({tensor, *next}, {deal.chunk, deal.parts / outer},
              dims[index][*next].unit * outer);
      else if (index >= op->getNumOperands() && !rule->factors[factor].combiner)
        trace.isBlocked = true;
    }
  }

  /// Whether `tensor` is something like a bias for each head. Every rank can
  /// compute it whole, and the blocks that share it must not be linked by it.
  bool isShared(Operation *op, Value from, Value tensor) const {
    return spread == Spread::AcrossParts && !isa<ProductOpInterface>(op) &&
           tensor.getDefiningOp() != op && isa<TensorType>(tensor.getType()) &&
           isActivation(from) && !isActivation(tensor);
  }

  /// A part's chunk is to the whole's as its extent is.
  void crossSlice(Operation *op, const ShardingRule &rule, int factor,
                  bool isForwards, int64_t chunk) {
    auto locate = [&](Value tensor, const ShardingRule::Dims &dims) {
      return DimTrace::Dim(tensor,
                           *findLanding(tensor, dims, factor, {1, 1}).dim);
    };
    DimTrace::Dim from = locate(op->getOperand(0), rule.operands[0]);
    DimTrace::Dim to = locate(op->getResult(0), rule.results[0]);
    DenseI64ArrayAttr parts = findParts(from.first, from.second);
    if (spread != Spread::AcrossParts || !parts) {
      trace.isBlocked = true;
      return;
    }
    meetParts(isForwards ? parts : nullptr);
    if (!isForwards)
      std::swap(from, to);
    reach(to, {chunk * getShape(to.first)[to.second], 1},
          getShape(from.first)[from.second]);
  }

  /// The extent of the outermost dimension of `factor`, if its elements are the
  /// parts of a fused layer. Otherwise 1.
  int64_t countFusedParts(Value nested, const ShardingRule::Dims &dims,
                          int factor) {
    for (auto [dim, extent] : llvm::enumerate(getShape(nested).drop_back())) {
      if (dims[dim].factor != factor || extent == 1)
        continue;
      if (dims[dim + 1].factor != factor || !isTakenApart(nested, dim))
        break;
      meetParts(DenseI64ArrayAttr::get(nested.getContext(),
                                       SmallVector<int64_t>(extent, 1)));
      return extent;
    }
    return 1;
  }

  /// Parts that come after others are those of some other layer.
  void meetParts(DenseI64ArrayAttr parts) {
    if (!std::exchange(hasMetParts, true))
      trace.parts = parts;
  }

  struct Landing {
    std::optional<unsigned> dim;
    /// The elements of the dimensions passed over.
    int64_t outer = 1;
  };

  /// The dimension that takes a split of `factor`: the outermost, but for those
  /// that the parts stand for, and any single element that the chunk would cut.
  static Landing findLanding(Value tensor, const ShardingRule::Dims &dims,
                             int factor, Deal deal) {
    int64_t outer = 1;
    for (auto [index, dim, extent] : llvm::enumerate(dims, getShape(tensor))) {
      if (dim.factor != factor)
        continue;
      bool hasInner =
          index + 1 < dims.size() && dims[index + 1].factor == factor;
      if (hasInner && deal.parts > outer && deal.parts % (outer * extent) == 0)
        outer *= extent;
      else if (extent != 1 || deal.chunk % (dim.unit * outer) == 0)
        return {index, outer};
    }
    return {};
  }

  void reach(DimTrace::Dim dim, Deal deal, int64_t unit) {
    // Unrelated ops share their zeros, which must not link them.
    if (Operation *source = dim.first.getDefiningOp();
        source && isSourceless(source))
      return;
    if (require(deal.chunk, unit)) {
      trace.chunks.insert({dim, deal.chunk / unit});
      equalParts.try_emplace(dim, deal.parts);
    }
  }

  /// Whether `chunk` is a multiple of `unit`. If not, notes what it lacks.
  bool require(int64_t chunk, int64_t unit) {
    if (trace.missingMultiple == 1)
      trace.missingMultiple = unit / std::gcd(unit, chunk);
    return chunk % unit == 0;
  }

  Spread spread;
  bool hasMetParts = false;
  DenseMap<DimTrace::Dim, int64_t> equalParts;
  DimTrace trace;
};

} // namespace

std::optional<unsigned> DimTrace::findDim(Value value) const {
  for (unsigned dim : llvm::seq(getShape(value).size()))
    if (chunks.contains({value, dim}))
      return dim;
  return std::nullopt;
}

DimTrace traceDims(ArrayRef<DimTrace::Dim> seeds, int64_t chunk,
                   Spread spread) {
  return Tracer(spread).run(seeds, chunk);
}

DimTrace traceBatch(func::FuncOp func, int64_t groups) {
  auto inputs =
      llvm::filter_to_vector(func.getArguments(), [](BlockArgument argument) {
        return getArgumentPort(argument).isData() &&
               !getShape(argument).empty();
      });
  // Beside a larger batch, a single row is there to be broadcast.
  auto getRows = [](Value input) { return getShape(input).front(); };
  if (llvm::any_of(inputs, [&](Value input) { return getRows(input) > 1; }))
    llvm::erase_if(inputs, [&](Value input) { return getRows(input) == 1; });

  DimTrace batch;
  for (Value input : inputs) {
    if (batch.findDim(input))
      continue;
    DimTrace trace =
        traceDims({{input, 0}}, getEvenChunk(getRows(input), groups));
    for (const auto &reached : trace.chunks)
      batch.chunks.insert(reached);
  }
  return batch;
}

} // namespace mlir::fp8
