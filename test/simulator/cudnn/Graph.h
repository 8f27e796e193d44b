//===- Graph.h - A graph of cuDNN's operations ------------------*- C++ -*-===//

#ifndef FP8SIM_CUDNN_GRAPH_H
#define FP8SIM_CUDNN_GRAPH_H

#include "cudnn/Descriptors.h"
#include "gpu/Context.h"

#include <array>

namespace fp8::sim::cudnn {

using Dims = std::array<int64_t, 4>;

struct Tensor {
  explicit Tensor(const Descriptor &descriptor);
  bool operator==(const Tensor &) const = default;

  int64_t elementBytes() const { return type == CUDNN_DATA_FLOAT ? 4 : 2; }
  /// From the first byte to past the last.
  int64_t extentBytes() const;

  int64_t id, alignment;
  Dims dims, strides;
  cudnnDataType_t type;
  bool isVirtual, isByValue;
};

struct Operation {
  /// As the patterns in Graph.cpp spell it.
  std::string_view name;
  std::vector<Tensor> operands;
  Tensor result;
  int64_t axis = 0;
  /// Set if it is pointwise, but for "index".
  float (*function)(float, float, float) = nullptr;
};

struct Graph {
  /// Refuses operations whose shapes or types do not fit.
  explicit Graph(const Descriptor &descriptor);

  /// Refuses all but attention, as cuDNN's kernels for `chip` take it.
  void requireEngine(const Chip &chip) const;

  std::vector<Operation> operations;
  std::map<int64_t, Tensor> tensors;
};

/// One execution, as work for a stream.
struct Evaluation {
  bool operator()(const Execution &execution) const;

  std::shared_ptr<const Graph> graph;
  /// By tensor id.
  std::map<int64_t, CUdeviceptr> addresses;
  std::map<int64_t, float> scalars;
  CUdeviceptr workspace;
  size_t workspaceBytes;
};

} // namespace fp8::sim::cudnn

#endif // FP8SIM_CUDNN_GRAPH_H
