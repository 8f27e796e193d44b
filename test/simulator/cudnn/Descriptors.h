//===- Descriptors.h - The objects of cuDNN's graph API ---------*- C++ -*-===//

#ifndef FP8SIM_CUDNN_DESCRIPTORS_H
#define FP8SIM_CUDNN_DESCRIPTORS_H

#include "support/Handles.h"

#include <cudnn_graph.h>

#include <cstring>
#include <vector>

namespace fp8::sim::cudnn {

inline constexpr auto invalid = CUDNN_STATUS_BAD_PARAM;
inline constexpr auto unsupported = CUDNN_STATUS_NOT_SUPPORTED;

struct Graph;

struct Descriptor {
  using Name = cudnnBackendAttributeName_t;

  /// Refuses a type that is not simulated.
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  void set(Name name, cudnnBackendAttributeType_t elementType, int64_t count,
           const void *elements);
  /// Refuses unless all that the type requires has been set.
  void requireComplete() const;

  bool has(Name name) const { return attributes.contains(name); }

  template <typename T>
  std::vector<T> getAll(Name name) const {
    const std::vector<char> &bytes = attributes.at(name);
    std::vector<T> values(bytes.size() / sizeof(T));
    std::memcpy(static_cast<void *>(values.data()), bytes.data(), bytes.size());
    return values;
  }
  template <typename T>
  T get(Name name, T otherwise = {}) const {
    if (has(name))
      std::memcpy(static_cast<void *>(&otherwise), attributes.at(name).data(),
                  sizeof(T));
    return otherwise;
  }
  /// The descriptor that an attribute names, which must still exist.
  const Descriptor &follow(Name name,
                           cudnnBackendDescriptorType_t wanted) const;

  const cudnnBackendDescriptorType_t type;
  bool isFinal = false;
  /// For a graph, and what derives from one.
  std::shared_ptr<const Graph> graph;
  /// For an engine: its place in the heuristic's list.
  int rank = 0;

private:
  std::map<Name, std::vector<char>> attributes;
};

Handles<cudnnBackendDescriptor_t, Descriptor, invalid> &descriptors();

/// Refuses a descriptor of another type, or one that is not finalized.
const Descriptor &finalized(cudnnBackendDescriptor_t handle,
                            cudnnBackendDescriptorType_t wanted);

} // namespace fp8::sim::cudnn

#endif // FP8SIM_CUDNN_DESCRIPTORS_H
