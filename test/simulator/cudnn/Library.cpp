//===- Library.cpp - cuDNN's entry points ---------------------------------===//

#include "cudnn/Graph.h"
#include "gpu/Stream.h"

#include <set>

using namespace fp8::sim;
using namespace fp8::sim::cudnn;

namespace {

struct Library {
  Context &context;
  CUstream stream = nullptr;
};

auto &libraries = *new Handles<cudnnHandle_t, Library, invalid>("cuDNN handle");

/// As with cuDNN, an engine that the heuristic lists may fail to build. Here
/// the first always does.
constexpr int64_t engineCount = 2;
constexpr int64_t workspaceWanted = 4096;

thread_local std::string lastReason;

template <typename Body>
cudnnStatus_t cudnnCall(const char *name, Body body) {
  return entryPoint(name, CUDNN_STATUS_EXECUTION_FAILED, [&] {
    try {
      return body();
    } catch (const std::exception &error) {
      lastReason = error.what();
      throw;
    }
  });
}

Library &libraryOf(cudnnHandle_t handle) {
  Library &library = libraries[handle];
  require(&library.context == &currentContext(), invalid,
          "the handle was created in another context");
  return library;
}

cudnnStatus_t finalize(Descriptor &descriptor) {
  descriptor.requireComplete();
  switch (descriptor.type) {
  case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
    libraryOf(descriptor.get<cudnnHandle_t>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE));
    descriptor.graph = std::make_shared<cudnn::Graph>(descriptor);
    break;
  case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
    descriptor.graph = descriptor
                           .follow(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH,
                                   CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                           .graph;
    descriptor.graph->requireEngine(currentContext().chip);
    break;
  case CUDNN_BACKEND_ENGINECFG_DESCRIPTOR:
    refuse(unsupported, "an engine that no heuristic gave is not simulated");
  case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR: {
    libraryOf(descriptor.get<cudnnHandle_t>(CUDNN_ATTR_EXECUTION_PLAN_HANDLE));
    requireNoCaptureForbids();
    const Descriptor &engine =
        descriptor.follow(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG,
                          CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    if (engine.rank == 0)
      return unsupported;
    descriptor.graph = engine.graph;
    break;
  }
  default:
    break;
  }
  descriptor.isFinal = true;
  return CUDNN_STATUS_SUCCESS;
}

/// What a graph writes may overlap nothing else.
void requireApart(const Evaluation &evaluation) {
  const cudnn::Graph &graph = *evaluation.graph;
  auto requireClear = [&](int64_t id, CUdeviceptr begin, int64_t bytes) {
    for (auto [other, address] : evaluation.addresses)
      require(other == id || begin + bytes <= address ||
                  address + graph.tensors.at(other).extentBytes() <= begin,
              invalid, "tensor {} overlaps a result or the workspace", other);
  };
  requireClear(-1, evaluation.workspace, workspaceWanted);
  for (const Operation &op : graph.operations)
    if (!op.result.isVirtual)
      requireClear(op.result.id, evaluation.addresses.at(op.result.id),
                   op.result.extentBytes());
}

Evaluation bindAddresses(const Descriptor &plan, const Descriptor &pack,
                         const Memory &memory) {
  Evaluation evaluation{
      .graph = plan.graph,
      .workspace = pack.get<CUdeviceptr>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE),
      .workspaceBytes = workspaceWanted};
  require(evaluation.workspace % 16 == 0, invalid,
          "the workspace is not aligned to 16 bytes");
  memory.view(evaluation.workspace, workspaceWanted, "the workspace");

  auto ids = pack.getAll<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  auto pointers =
      pack.getAll<const float *>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  std::multiset<int64_t> wanted;
  for (const auto &[id, tensor] : plan.graph->tensors)
    if (!tensor.isVirtual)
      wanted.insert(id);
  require(ids.size() == pointers.size() &&
              wanted == std::multiset(ids.begin(), ids.end()),
          invalid,
          "the pack must have one pointer for each tensor that is not virtual");
  for (size_t i = 0; i < ids.size(); ++i) {
    const Tensor &tensor = plan.graph->tensors.at(ids[i]);
    auto address = reinterpret_cast<CUdeviceptr>(pointers[i]);
    require(address != 0, invalid, "tensor {} is null", tensor.id);
    if (tensor.isByValue) {
      require(memory.from(address).bytes == 0, invalid,
              "tensor {} is passed by value, but lies in device memory",
              tensor.id);
      evaluation.scalars[tensor.id] = *pointers[i];
      continue;
    }
    require(address % tensor.alignment == 0, invalid,
            "tensor {} is not aligned to {} bytes", tensor.id,
            tensor.alignment);
    evaluation.addresses[tensor.id] = address;
  }
  requireApart(evaluation);
  return evaluation;
}

} // namespace

size_t cudnnGetVersion() { return 91900; }

const char *cudnnGetErrorString(cudnnStatus_t status) {
  switch (status) {
  case CUDNN_STATUS_SUCCESS:
    return "CUDNN_STATUS_SUCCESS";
  case invalid:
    return "CUDNN_STATUS_BAD_PARAM";
  case unsupported:
    return "CUDNN_STATUS_NOT_SUPPORTED";
  case CUDNN_STATUS_EXECUTION_FAILED:
    return "CUDNN_STATUS_EXECUTION_FAILED";
  default:
    return "CUDNN_UNKNOWN_STATUS";
  }
}

void cudnnGetLastErrorString(char *message, size_t size) {
  std::snprintf(message, size, "%s", std::exchange(lastReason, {}).c_str());
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
  return cudnnCall(__func__, [&] {
    requireNoCaptureForbids();
    *handle = libraries.add(std::make_shared<Library>(currentContext()));
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return cudnnCall(__func__, [&] { libraries.remove(handle); });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return cudnnCall(__func__, [&] { libraryOf(handle).stream = stream; });
}

cudnnStatus_t
cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                             cudnnBackendDescriptor_t *descriptor) {
  return cudnnCall(__func__, [&] {
    *descriptor = descriptors().add(std::make_shared<Descriptor>(type));
  });
}

cudnnStatus_t
cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return cudnnCall(__func__, [&] { descriptors().remove(descriptor); });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type,
                                       int64_t count, const void *elements) {
  return cudnnCall(__func__, [&] {
    descriptors()[descriptor].set(name, type, count, elements);
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return cudnnCall(__func__,
                   [&] { return finalize(descriptors()[descriptor]); });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type,
                                       int64_t room, int64_t *count,
                                       void *elements) {
  return cudnnCall(__func__, [&] {
    if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
      finalized(descriptor, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      require(type == CUDNN_TYPE_INT64 && room == 1, invalid,
              "a workspace's size is one int64");
      *static_cast<int64_t *>(elements) = workspaceWanted;
      *count = 1;
      return;
    }
    require(name == CUDNN_ATTR_ENGINEHEUR_RESULTS, unsupported,
            "reading attribute {} is not simulated", int(name));
    const Descriptor &heuristic =
        finalized(descriptor, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    require(type == CUDNN_TYPE_BACKEND_DESCRIPTOR, invalid,
            "engines are descriptors");
    *count = room == 0 ? engineCount : std::min(room, engineCount);
    for (int rank = 0; rank < std::min(room, engineCount); ++rank) {
      Descriptor &engine = descriptors()[static_cast<void **>(elements)[rank]];
      require(engine.type == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR &&
                  !engine.isFinal,
              invalid,
              "engines go into fresh descriptors of engine configurations");
      engine.graph = heuristic.graph;
      engine.rank = rank;
      engine.isFinal = true;
    }
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle,
                                  cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
  return cudnnCall(__func__, [&] {
    auto [context, stream] = libraryOf(handle);
    Evaluation evaluation = bindAddresses(
        finalized(plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR),
        finalized(pack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR), context.memory);
    streamIn(stream, context).enqueue({"cudnnBackendExecute", evaluation});
  });
}
