//===- ShardingRule.h - How an op's dimensions relate -----------*- C++ -*-===//
//
// A rule maps every dimension of an op's tensors to a factor, as an einsum
// does. Splitting a factor splits those dimensions. A dimension counts its
// factor in units, which is all that reshapes and scale blocks need:
//
//   matmul              [m, k], [n, k] -> [m, n]     k combines by sum
//   [4, 64] to [256]    [f/64, f] -> [f]
//   amax, block 128     [f] -> [f/128]               f combines by max
//
// The dimension of a slice, or of a concatenation's operand, is a window on its
// factor. It follows a split only if it is one of that split's parts.
//
// A split that lands on no dimension of an operand leaves it replicated. One
// that lands on no dimension of a result leaves it partial, which needs the
// factor to have a combiner.
//
//===----------------------------------------------------------------------===//

#ifndef FP8_DIALECT_SHARDINGRULE_H
#define FP8_DIALECT_SHARDINGRULE_H

#include "fp8/Dialect/Mesh.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/IR/Operation.h"

#include "fp8/Dialect/Enums.h.inc"

namespace mlir::fp8 {

struct ShardingRule {
  struct Factor {
    int64_t size;
    std::optional<Combiner> combiner;
    /// Whether the op computes with positions along it, so that a rank's share
    /// must be one run, without parts.
    bool isPositional = false;
    /// What a plan should deal it out in multiples of.
    int64_t granule = 1;
  };

  struct Dim {
    /// A dimension without a factor must stay whole.
    static constexpr int kWhole = -1;

    int factor = kWhole;
    /// How many of the factor's elements one of this dimension's spans.
    int64_t unit = 1;
    /// The factor's elements that it spans, if not all.
    std::optional<Interval> window;
  };
  using Dims = SmallVector<Dim, 4>;

  SmallVector<Factor> factors;
  /// One entry for each operand and result; empty for a scalar.
  SmallVector<Dims> operands, results;
  /// The operand, if any, that is never resharded to suit the others.
  std::optional<unsigned> leader;
  /// The operand, if any, that is added to a sum: a bias or an initial value.
  /// When ranks share the sum, only the first of them adds it.
  std::optional<unsigned> addend;
  /// Whether partial sums in, on all operands read, give partial sums out.
  bool isLinear = false;

  /// A rule with no factors, under which all of `op`'s tensors stay whole.
  static ShardingRule replicated(Operation *op);
  /// Gives dimension i of each of `op`'s tensors factor i.
  static ShardingRule elementwise(Operation *op);

  int addFactor(int64_t size, std::optional<Combiner> combiner = {});
};

/// The dimensions of the scales of a tensor with `data`, under `block`.
ShardingRule::Dims getScaleDims(const ShardingRule::Dims &data,
                                ArrayRef<int64_t> block);

/// Nothing for an op that has no rule.
std::optional<ShardingRule> getShardingRule(Operation *op);

/// Gives upstream's ops their rules.
void registerUpstreamShardingRules(DialectRegistry &registry);

} // namespace mlir::fp8

#endif // FP8_DIALECT_SHARDINGRULE_H
