//===- CudnnGraph.h - A graph of operations for cuDNN to fuse ---*- C++ -*-===//

#ifndef FP8RT_CUDA_CUDNNGRAPH_H
#define FP8RT_CUDA_CUDNNGRAPH_H

#include "cuda/Cudnn.h"

#include <array>
#include <optional>
#include <vector>

namespace fp8::rt::cuda {

/// Is built, compiled, and then run any number of times.
class CudnnGraph {
public:
  using Dims = std::array<int64_t, 4>;

  struct Layout {
    static Layout rowMajor(Dims dims, cudnnDataType_t type = CUDNN_DATA_FLOAT);
    /// With the last two dimensions swapped.
    Layout transposed() const;
    Layout as(cudnnDataType_t other) const { return {dims, strides, other}; }

    Dims dims, strides;
    cudnnDataType_t type;
  };

  struct Tensor : Layout {
    Descriptor descriptor;
  };

  /// A tensor in device memory, at `addresses[slot]` of each run.
  Tensor argument(unsigned slot, const Layout &layout);
  Tensor scalar(float value);
  /// One that the fused kernels need not store.
  Tensor temporary(const Layout &layout);

  // Each gives its result. By default, that is a temporary in f32.
  using Result = std::optional<Tensor>;
  Tensor apply(cudnnPointwiseMode_t mode, const std::vector<Tensor> &operands,
               Result result = {});
  /// Each element's position along `axis`, in i32.
  Tensor index(const Tensor &like, int64_t axis);
  Tensor compare(cudnnPointwiseMode_t mode, const Tensor &a, const Tensor &b);
  /// Over the dimensions in which `result` is smaller; by default, the last.
  Tensor reduce(cudnnReduceTensorOp_t fold, const Tensor &x,
                Result result = {});
  Tensor multiply(const Tensor &a, const Tensor &b, Result result = {});
  Tensor transpose(const Tensor &x, cudnnDataType_t type);

  /// The engines that can run the graph, best first. They are for the GPU of
  /// `handle` or, if that is null, the one that `properties` describes.
  std::vector<Descriptor> findEngines(cudnnHandle_t handle,
                                      const Descriptor *properties = nullptr);
  /// Takes the first of those engines that builds.
  void compile(cudnnHandle_t handle, std::string_view what,
               const Descriptor *properties = nullptr);

  size_t workspaceBytes() const { return workspaceSize; }
  void run(cudnnHandle_t handle, std::span<const void *const> addresses,
           void *workspace) const;

private:
  enum class Storage { Device, Host, None };
  struct Binding {
    int64_t id;
    /// Otherwise it is `value`.
    std::optional<unsigned> slot;
    float value;
  };

  Tensor addTensor(const Layout &layout, Storage storage);
  Tensor addPointwise(Descriptor how, const std::vector<Tensor> &operands,
                      const Tensor &result);

  int64_t lastId = 0;
  std::vector<Binding> bindings;
  /// What the operations, and then the plan, refer to.
  std::vector<Descriptor> parts, operations;
  std::optional<Descriptor> plan;
  int64_t workspaceSize = 0;
};

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_CUDNNGRAPH_H
