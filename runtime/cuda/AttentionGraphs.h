//===- AttentionGraphs.h - Attention as graphs for cuDNN --------*- C++ -*-===//

#ifndef FP8RT_CUDA_ATTENTIONGRAPHS_H
#define FP8RT_CUDA_ATTENTIONGRAPHS_H

#include "cuda/CudnnGraph.h"
#include "program_generated.h"

namespace fp8::rt::cuda {

/// An Attention step without its slices.
struct AttentionForm {
  /// Throws Error for a step that is only for the CPU.
  static AttentionForm of(const fb::Attention &step);

  int64_t batch, queries, keys, heads, keyHeads, depth, valueDepth;
  cudnnDataType_t type;
  float scale;
  bool causal;
  /// 0 if there is none, or it hides nothing.
  int64_t window;
  std::optional<CudnnGraph::Dims> maskShape;
  /// Whether a forward step gives them, or a gradient is given them.
  bool hasLogSums;

  bool operator==(const AttentionForm &) const = default;

  /// Where the graphs take their addresses from.
  enum Slot : unsigned {
    Query,
    Key,
    Value,
    Mask,
    Result,
    ResultGradient,
    QueryGradient,
    KeyGradient,
    ValueGradient,
    /// In f32, for each row: the logarithm of the softmax's denominator.
    LogSums,
    /// The backward graph's scratch in f32: a number for each row, and the
    /// query's gradient.
    RowSums,
    QuerySums,
    NumSlots
  };

  CudnnGraph describeForward(bool givesLogSums) const;
  /// Reads the result and the log sums.
  CudnnGraph describeBackward() const;
};

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_ATTENTIONGRAPHS_H
