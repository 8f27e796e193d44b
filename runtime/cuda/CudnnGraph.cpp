//===- CudnnGraph.cpp - A graph of operations for cuDNN to fuse -----------===//

#include "cuda/CudnnGraph.h"

#include "support/Error.h"

namespace fp8::rt::cuda {
namespace {

using Layout = CudnnGraph::Layout;
using Tensor = CudnnGraph::Tensor;

constexpr std::string_view describing = "describe an operation";

Descriptor describePointwise(cudnnPointwiseMode_t mode,
                             cudnnDataType_t precision = CUDNN_DATA_FLOAT) {
  return Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
      .set(CUDNN_ATTR_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, precision);
}

std::vector<void *> handlesOf(const std::vector<Descriptor> &descriptors) {
  std::vector<void *> handles;
  handles.reserve(descriptors.size());
  for (const Descriptor &descriptor : descriptors)
    handles.push_back(descriptor.get());
  return handles;
}

/// cuDNN fills in descriptors that the caller has made.
std::vector<Descriptor> readEngines(const Descriptor &heuristic) {
  int64_t count = 0;
  auto read = [&](std::vector<void *> handles) {
    check(cudnn().getAttribute(heuristic.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                               CUDNN_TYPE_BACKEND_DESCRIPTOR,
                               int64_t(handles.size()), &count,
                               static_cast<void *>(handles.data())),
          "list its engines");
  };
  read({});
  std::vector<Descriptor> engines;
  while (int64_t(engines.size()) < count)
    engines.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  if (count > 0)
    read(handlesOf(engines));
  engines.erase(engines.begin() + count, engines.end());
  return engines;
}

} // namespace

Layout Layout::rowMajor(Dims dims, cudnnDataType_t type) {
  return {
      dims, {dims[1] * dims[2] * dims[3], dims[2] * dims[3], dims[3], 1}, type};
}

Layout Layout::transposed() const {
  Layout swapped = *this;
  std::swap(swapped.dims[2], swapped.dims[3]);
  std::swap(swapped.strides[2], swapped.strides[3]);
  return swapped;
}

Tensor CudnnGraph::addTensor(const Layout &layout, Storage storage) {
  constexpr int64_t alignment = 16;
  return {layout,
          parts.emplace_back(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
              .set(CUDNN_ATTR_TENSOR_DATA_TYPE, layout.type)
              .setAll<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS, layout.dims)
              .setAll<int64_t>(CUDNN_ATTR_TENSOR_STRIDES, layout.strides)
              .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, ++lastId)
              .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, alignment)
              .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, storage == Storage::None)
              .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, storage == Storage::Host)
              .finalize("describe a tensor")};
}

Tensor CudnnGraph::argument(unsigned slot, const Layout &layout) {
  Tensor tensor = addTensor(layout, Storage::Device);
  bindings.push_back({.id = lastId, .slot = slot});
  return tensor;
}

Tensor CudnnGraph::scalar(float value) {
  Tensor tensor = addTensor(Layout::rowMajor({1, 1, 1, 1}), Storage::Host);
  bindings.push_back({.id = lastId, .value = value});
  return tensor;
}

Tensor CudnnGraph::temporary(const Layout &layout) {
  return addTensor(layout, Storage::None);
}

Tensor CudnnGraph::addPointwise(Descriptor how,
                                const std::vector<Tensor> &operands,
                                const Tensor &result) {
  constexpr std::array ports{CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                             CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                             CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  parts.push_back(how.finalize(describing));
  Descriptor &operation =
      operations.emplace_back(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  for (size_t port = 0; port < operands.size(); ++port)
    operation.set(ports.at(port), operands[port].descriptor);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, how)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result.descriptor)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1.0F)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1.0F)
      .finalize(describing);
  return result;
}

Tensor CudnnGraph::apply(cudnnPointwiseMode_t mode,
                         const std::vector<Tensor> &operands, Result result) {
  return addPointwise(describePointwise(mode), operands,
                      result ? *result
                             : temporary(Layout::rowMajor(operands[0].dims)));
}

Tensor CudnnGraph::index(const Tensor &like, int64_t axis) {
  return addPointwise(describePointwise(CUDNN_POINTWISE_GEN_INDEX)
                          .set(CUDNN_ATTR_POINTWISE_AXIS, axis),
                      {like}, temporary(like.as(CUDNN_DATA_INT32)));
}

Tensor CudnnGraph::compare(cudnnPointwiseMode_t mode, const Tensor &a,
                           const Tensor &b) {
  return addPointwise(describePointwise(mode, CUDNN_DATA_BOOLEAN), {a, b},
                      temporary(a.as(CUDNN_DATA_BOOLEAN)));
}

Tensor CudnnGraph::reduce(cudnnReduceTensorOp_t fold, const Tensor &x,
                          Result result) {
  if (!result)
    result = temporary(Layout::rowMajor({x.dims[0], x.dims[1], x.dims[2], 1}));
  Descriptor how = parts.emplace_back(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
                       .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_DATA_FLOAT)
                       .set(CUDNN_ATTR_REDUCTION_OPERATOR, fold)
                       .finalize(describing);
  operations.emplace_back(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, how)
      .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor)
      .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result->descriptor)
      .finalize(describing);
  return *result;
}

Tensor CudnnGraph::multiply(const Tensor &a, const Tensor &b, Result result) {
  if (!result)
    result = temporary(
        Layout::rowMajor({a.dims[0], a.dims[1], a.dims[2], b.dims[3]}));
  Descriptor how = parts.emplace_back(CUDNN_BACKEND_MATMUL_DESCRIPTOR)
                       .set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_DATA_FLOAT)
                       .finalize(describing);
  operations.emplace_back(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, how)
      .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor)
      .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor)
      .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result->descriptor)
      .finalize(describing);
  return *result;
}

Tensor CudnnGraph::transpose(const Tensor &x, cudnnDataType_t type) {
  Tensor result = temporary(x.transposed().as(type));
  operations.emplace_back(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.descriptor)
      .set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result.descriptor)
      .finalize(describing);
  return result;
}

std::vector<Descriptor> CudnnGraph::findEngines(cudnnHandle_t handle,
                                                const Descriptor *properties) {
  Descriptor graph =
      parts.emplace_back(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
            operations.size(),
            static_cast<void *>(handlesOf(operations).data()));
  Descriptor heuristic =
      parts.emplace_back(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  if (handle)
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle);
  else
    heuristic.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *properties);
  heuristic
      .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH,
           graph.finalize("describe a graph"))
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_HEUR_MODE_A)
      .finalize("search for an engine");
  return readEngines(heuristic);
}

void CudnnGraph::compile(cudnnHandle_t handle, std::string_view what,
                         const Descriptor *properties) {
  cudnnStatus_t status = CUDNN_STATUS_NOT_SUPPORTED;
  for (const Descriptor &engine : findEngines(handle, properties)) {
    Descriptor candidate(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    if (handle)
      candidate.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle);
    else
      candidate.set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, *properties);
    candidate.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine);
    status = cudnn().finalize(candidate.get());
    if (status != CUDNN_STATUS_SUCCESS)
      continue;
    int64_t count = 0;
    check(cudnn().getAttribute(candidate.get(),
                               CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                               CUDNN_TYPE_INT64, 1, &count, &workspaceSize),
          "size a workspace");
    parts.push_back(engine);
    plan = candidate;
    return;
  }
  check(status, fmt::format("build kernels for {}", what));
}

void CudnnGraph::run(cudnnHandle_t handle,
                     std::span<const void *const> addresses,
                     void *workspace) const {
  std::vector<int64_t> ids;
  std::vector<const void *> pointers;
  for (const Binding &binding : bindings) {
    ids.push_back(binding.id);
    pointers.push_back(binding.slot ? addresses[*binding.slot]
                                    : &binding.value);
  }
  Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.setAll<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
      .setAll<const void *>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, pointers)
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, workspace)
      .finalize("take a graph's addresses");
  check(cudnn().execute(handle, plan->get(), pack.get()), "run a graph");
}

} // namespace fp8::rt::cuda
