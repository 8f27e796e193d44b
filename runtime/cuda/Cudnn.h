//===- Cudnn.h - cuDNN's entry points and descriptors -----------*- C++ -*-===//

#ifndef FP8RT_CUDA_CUDNN_H
#define FP8RT_CUDA_CUDNN_H

#include <cudnn_graph.h>

#include <memory>
#include <span>
#include <string_view>

#define FP8RT_CUDNN_FUNCTIONS(X)                                               \
  X(getVersion, cudnnGetVersion)                                               \
  X(getErrorString, cudnnGetErrorString)                                       \
  X(getLastErrorString, cudnnGetLastErrorString)                               \
  X(create, cudnnCreate)                                                       \
  X(destroy, cudnnDestroy)                                                     \
  X(setStream, cudnnSetStream)                                                 \
  X(createDescriptor, cudnnBackendCreateDescriptor)                            \
  X(destroyDescriptor, cudnnBackendDestroyDescriptor)                          \
  X(setAttribute, cudnnBackendSetAttribute)                                    \
  X(getAttribute, cudnnBackendGetAttribute)                                    \
  X(finalize, cudnnBackendFinalize)                                            \
  X(execute, cudnnBackendExecute)

namespace fp8::rt::cuda {

struct Cudnn {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `member` is a declarator.
#define FP8RT_DECLARE(member, name) decltype(&(name)) member;
  FP8RT_CUDNN_FUNCTIONS(FP8RT_DECLARE)
#undef FP8RT_DECLARE
};

/// Loads the library on first use. Throws Error if it is missing or too old.
const Cudnn &cudnn();

/// Throws "cuDNN cannot <action>: <why>" unless the status is success.
void check(cudnnStatus_t status, std::string_view action);

/// Any object of cuDNN's graph API: it is given attributes, and then finalized.
/// Copies share it.
class Descriptor {
public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t get() const { return handle.get(); }

  template <typename Value>
  Descriptor &setAll(cudnnBackendAttributeName_t name,
                     std::span<const Value> values) {
    return set(name, typeOf(Value{}), values.size(), values.data());
  }
  template <typename Value>
  Descriptor &set(cudnnBackendAttributeName_t name, Value value) {
    return set(name, typeOf(value), 1, &value);
  }
  Descriptor &set(cudnnBackendAttributeName_t name, const Descriptor &other);
  Descriptor &set(cudnnBackendAttributeName_t name,
                  cudnnBackendAttributeType_t type, size_t count,
                  const void *values);

  Descriptor &finalize(std::string_view action);

private:
  using Type = cudnnBackendAttributeType_t;
  static Type typeOf(bool) { return CUDNN_TYPE_BOOLEAN; }
  static Type typeOf(char) { return CUDNN_TYPE_CHAR; }
  static Type typeOf(int64_t) { return CUDNN_TYPE_INT64; }
  static Type typeOf(float) { return CUDNN_TYPE_FLOAT; }
  static Type typeOf(const void *) { return CUDNN_TYPE_VOID_PTR; }
  static Type typeOf(cudnnHandle_t) { return CUDNN_TYPE_HANDLE; }
  static Type typeOf(cudnnDataType_t) { return CUDNN_TYPE_DATA_TYPE; }
  static Type typeOf(cudnnBackendHeurMode_t) { return CUDNN_TYPE_HEUR_MODE; }
  static Type typeOf(cudnnPointwiseMode_t) { return CUDNN_TYPE_POINTWISE_MODE; }
  static Type typeOf(cudnnReduceTensorOp_t) {
    return CUDNN_TYPE_REDUCTION_OPERATOR_TYPE;
  }

  std::shared_ptr<void> handle;
};

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_CUDNN_H
