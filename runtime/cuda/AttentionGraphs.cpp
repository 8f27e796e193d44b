//===- AttentionGraphs.cpp - Attention as graphs for cuDNN ----------------===//
//
// cuDNN recognizes its flash attention by the pattern of a graph, and runs
// nothing like it otherwise. So these are, operation for operation and type for
// type, the graphs that NVIDIA's cudnn-frontend 1.23 gives to cuDNN 9.19. That
// is why one multiplies by 1, and a window is a float.
//
// cuDNN's dimensions are [batch, heads, tokens, depth], with our strides.
//
//===----------------------------------------------------------------------===//

#include "cuda/AttentionGraphs.h"

#include "support/Error.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace fp8::rt::cuda {
namespace {

using Layout = CudnnGraph::Layout;
using Tensor = CudnnGraph::Tensor;
using enum AttentionForm::Slot;

struct Builder {
  Layout tokensFirst(int64_t heads, int64_t tokens, int64_t depth) const {
    return {{form.batch, heads, tokens, depth},
            {tokens * heads * depth, depth, heads * depth, 1},
            form.type};
  }

  /// scale · q·kᵀ + mask
  Tensor computeScores() {
    Tensor scores = graph.apply(CUDNN_POINTWISE_MUL,
                                {graph.multiply(query, keyTransposed), scale});
    if (!form.maskShape)
      return scores;
    // A bias needs all of its queries, but may repeat one.
    Layout bias = Layout::rowMajor(*form.maskShape, form.type);
    if (std::exchange(bias.dims[2], form.queries) != form.queries)
      bias.strides[2] = 0;
    return graph.apply(CUDNN_POINTWISE_ADD,
                       {scores, graph.argument(Mask, bias)});
  }

  Tensor hideOutsideBand(Tensor scores) {
    auto keepWhere = [&](const Tensor &isVisible) {
      Tensor hidden = graph.scalar(-std::numeric_limits<float>::infinity());
      scores = graph.apply(CUDNN_POINTWISE_BINARY_SELECT,
                           {scores, hidden, isVisible});
    };
    if (form.causal) {
      Tensor row = graph.index(scores, 2), column = graph.index(scores, 3);
      keepWhere(graph.compare(CUDNN_POINTWISE_CMP_GE, row, column));
    }
    if (form.window) {
      Tensor row = graph.index(scores, 2), column = graph.index(scores, 3);
      Tensor reach = graph.apply(CUDNN_POINTWISE_ADD,
                                 {column, graph.scalar(float(form.window))});
      keepWhere(graph.compare(CUDNN_POINTWISE_CMP_GT, reach, row));
    }
    return scores;
  }

  /// Writes factorsᵀ · rows, summed over each group of heads.
  void sumIntoKeys(const Tensor &factors, const Tensor &rows,
                   const Tensor &result) {
    Tensor transposed = graph.transpose(factors, form.type);
    if (form.heads == form.keyHeads) {
      graph.multiply(transposed, rows, result);
      return;
    }
    Layout everyHead = Layout::rowMajor(
        {form.batch, form.heads, form.keys, rows.dims[3]}, form.type);
    graph.reduce(CUDNN_REDUCE_TENSOR_ADD,
                 graph.multiply(transposed, rows, graph.temporary(everyHead)),
                 result);
  }

  const AttentionForm &form;
  CudnnGraph graph;
  const Layout queries = tokensFirst(form.heads, form.queries, form.depth);
  const Layout keys = tokensFirst(form.keyHeads, form.keys, form.depth);
  const Layout values = tokensFirst(form.keyHeads, form.keys, form.valueDepth);
  const Layout results = tokensFirst(form.heads, form.queries, form.valueDepth);
  const Layout rows =
      Layout::rowMajor({form.batch, form.heads, form.queries, 1});
  const Tensor query = graph.argument(Query, queries);
  const Tensor keyTransposed = graph.argument(Key, keys.transposed());
  const Tensor scale = graph.scalar(form.scale);
};

} // namespace

AttentionForm AttentionForm::of(const fb::Attention &step) {
  bool isHalf = step.dtype() == fb::DType::F16;
  if ((!isHalf && step.dtype() != fb::DType::BF16) || step.position() ||
      (step.mask() && step.mask_dtype() != step.dtype()))
    throw Error(
        "a GPU cannot run an Attention step in f32, with a position, or "
        "with a mask of another type, which is for the CPU");
  AttentionForm form{
      .batch = int64_t(step.batch()),
      .queries = int64_t(step.queries()),
      .keys = int64_t(step.keys()),
      .heads = int64_t(step.heads()),
      .keyHeads = int64_t(step.key_heads()),
      .depth = int64_t(step.depth()),
      .valueDepth = int64_t(step.value_depth()),
      .type = isHalf ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16,
      .scale = step.scale(),
      .causal = step.causal(),
      .window = step.window() < step.queries() ? int64_t(step.window()) : 0,
      .hasLogSums = step.log_sums() != nullptr};
  if (step.mask())
    std::ranges::copy(*step.mask_shape(), form.maskShape.emplace().begin());
  return form;
}

CudnnGraph AttentionForm::describeForward(bool givesLogSums) const {
  Builder b{*this};
  CudnnGraph &graph = b.graph;
  Tensor scores = b.hideOutsideBand(b.computeScores());
  Tensor largest = graph.reduce(CUDNN_REDUCE_TENSOR_MAX, scores);
  Tensor powers =
      graph.apply(CUDNN_POINTWISE_EXP,
                  {graph.apply(CUDNN_POINTWISE_SUB, {scores, largest})});
  Tensor total = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, powers);
  Tensor logarithm = graph.apply(CUDNN_POINTWISE_LOG, {total});
  graph.apply(CUDNN_POINTWISE_ADD, {largest, logarithm},
              givesLogSums ? graph.argument(LogSums, b.rows)
                           : graph.temporary(b.rows));
  Tensor weights = graph.apply(CUDNN_POINTWISE_DIV, {powers, total},
                               graph.temporary(powers.as(type)));
  Tensor value = graph.argument(Value, b.values);
  graph.multiply(weights, value, graph.argument(Result, b.results));
  return std::move(graph);
}

/// With weights p, and the result y and its gradient g, that of the scores is
/// p (g·vᵀ - Σ g y).
CudnnGraph AttentionForm::describeBackward() const {
  Builder b{*this};
  CudnnGraph &graph = b.graph;
  Tensor given = graph.argument(ResultGradient, b.results);
  Tensor sums =
      graph.reduce(CUDNN_REDUCE_TENSOR_ADD,
                   graph.apply(CUDNN_POINTWISE_MUL,
                               {given, graph.argument(Result, b.results)}));
  Tensor means = graph.argument(RowSums, b.rows);
  graph.apply(CUDNN_POINTWISE_MUL, {sums, graph.scalar(1)}, means);

  Tensor logarithms =
      graph.apply(CUDNN_POINTWISE_SUB,
                  {b.computeScores(), graph.argument(LogSums, b.rows)});
  Tensor weights =
      graph.apply(CUDNN_POINTWISE_EXP, {b.hideOutsideBand(logarithms)});
  b.sumIntoKeys(weights, given, graph.argument(ValueGradient, b.values));

  Tensor ofWeights =
      graph.multiply(given, graph.argument(Value, b.values.transposed()));
  Tensor ofScores = graph.apply(
      CUDNN_POINTWISE_MUL,
      {graph.apply(CUDNN_POINTWISE_SUB, {ofWeights, means}), weights});
  Tensor ofProducts = graph.apply(CUDNN_POINTWISE_MUL, {ofScores, b.scale});
  b.sumIntoKeys(ofProducts, b.query, graph.argument(KeyGradient, b.keys));

  // Summing in f32 memory selects the kernels whose workspace is linear in the
  // sequence. They add in no fixed order.
  Tensor key = graph.transpose(b.keyTransposed, type);
  Tensor ofQuery = graph.multiply(
      ofProducts, key,
      graph.argument(QuerySums, Layout::rowMajor(b.queries.dims)));
  graph.apply(CUDNN_POINTWISE_IDENTITY, {ofQuery},
              graph.argument(QueryGradient, b.queries));
  return std::move(graph);
}

} // namespace fp8::rt::cuda
