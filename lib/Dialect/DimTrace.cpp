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

class Tracer {
public:
  explicit Tracer(Spread spread) : spread(spread) {}

  DimTrace run(ArrayRef<DimTrace::Dim> seeds, int64_t chunk) {
    for (DimTrace::Dim seed : seeds)
      trace.chunks.insert({seed, chunk});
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
    chunk *= dims[entry][dim].unit;
    if (factor == ShardingRule::Dim::kWhole ||
        findLeadingDim(tensors[entry], dims[entry], factor, chunk) != dim) {
      trace.isBlocked = true;
      return;
    }

    if (isa<tensor::ExtractSliceOp>(op) &&
        llvm::any_of(dims.back(), [&](const ShardingRule::Dim &result) {
          return result.factor == factor && result.window;
        }))
      return crossSlice(op, *rule, factor, /*isForwards=*/entry == 0, chunk);

    for (auto [index, tensor] : llvm::enumerate(tensors)) {
      if (spread == Spread::Forwards && index < op->getNumOperands())
        continue;
      std::optional<unsigned> next =
          findLeadingDim(tensor, dims[index], factor, chunk);
      if (next)
        reach(tensor, *next, chunk, dims[index][*next].unit);
      else if (index >= op->getNumOperands() && !rule->factors[factor].combiner)
        trace.isBlocked = true;
    }
  }

  /// A part's chunk is to the whole's as its extent is.
  void crossSlice(Operation *op, const ShardingRule &rule, int factor,
                  bool isForwards, int64_t chunk) {
    auto locate = [&](Value tensor, const ShardingRule::Dims &dims) {
      return DimTrace::Dim(tensor, *findLeadingDim(tensor, dims, factor, 1));
    };
    DimTrace::Dim from = locate(op->getOperand(0), rule.operands[0]);
    DimTrace::Dim to = locate(op->getResult(0), rule.results[0]);
    DenseI64ArrayAttr parts = findParts(from.first, from.second);
    if (spread != Spread::AcrossParts || !parts) {
      trace.isBlocked = true;
      return;
    }
    // Slices that come after others cut up some other layer's output.
    if (!std::exchange(hasMetSlice, true) && isForwards)
      trace.parts = parts;
    if (!isForwards)
      std::swap(from, to);
    reach(to.first, to.second, chunk * getShape(to.first)[to.second],
          getShape(from.first)[from.second]);
  }

  /// The dimension that takes a split of `factor`: the outermost, unless it has
  /// a single element that the chunk would cut.
  static std::optional<unsigned> findLeadingDim(Value tensor,
                                                const ShardingRule::Dims &dims,
                                                int factor, int64_t chunk) {
    for (auto [index, dim] : llvm::enumerate(dims))
      if (dim.factor == factor &&
          (getShape(tensor)[index] != 1 || chunk % dim.unit == 0))
        return index;
    return std::nullopt;
  }

  void reach(Value tensor, unsigned dim, int64_t factorChunk, int64_t unit) {
    // Unrelated ops share their zeros, which must not link them.
    if (tensor.getDefiningOp() && isSourceless(tensor.getDefiningOp()))
      return;
    if (factorChunk % unit == 0)
      trace.chunks.insert({{tensor, dim}, factorChunk / unit});
    else if (trace.missingMultiple == 1)
      trace.missingMultiple = unit / std::gcd(unit, factorChunk);
  }

  Spread spread;
  bool hasMetSlice = false;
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
  DimTrace batch;
  for (BlockArgument argument : func.getArguments()) {
    Port port = getArgumentPort(func, argument.getArgNumber());
    if (port.role != Role::Input || port.type.getRank() == 0 ||
        batch.findDim(argument))
      continue;
    DimTrace trace = traceDims({{argument, 0}},
                               getEvenChunk(port.type.getDimSize(0), groups));
    for (const auto &reached : trace.chunks)
      batch.chunks.insert(reached);
  }
  return batch;
}

} // namespace mlir::fp8
