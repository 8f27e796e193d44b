//===- Cudnn.cpp - cuDNN's entry points and descriptors -------------------===//

#include "cuda/Cudnn.h"

#include "cuda/Library.h"
#include "support/Error.h"

#include <array>

namespace fp8::rt::cuda {

static Cudnn loadCudnn() {
  // Earlier versions need workarounds in the graphs of attention.
  constexpr size_t leastVersion = 91900;
  Library library(
      "libcudnn.so.9",
      "attention on a GPU needs cuDNN 9.19 or later: install PyPI's "
      "nvidia-cudnn-cu13 and nvidia-cuda-nvrtc, and put their directories on "
      "LD_LIBRARY_PATH; or compile with --plain-attention, which holds every "
      "score in memory");
  Cudnn api;
  library.bind(api.getVersion, "cudnnGetVersion");
  if (size_t version = api.getVersion(); version < leastVersion)
    library.refuseAsTooOld(fmt::format("it is cuDNN {}.{}.{}", version / 10000,
                                       version / 100 % 100, version % 100));
#define FP8RT_BIND(member, name) library.bind(api.member, #name);
  FP8RT_CUDNN_FUNCTIONS(FP8RT_BIND)
#undef FP8RT_BIND
  return api;
}

const Cudnn &cudnn() {
  static const Cudnn api = loadCudnn();
  return api;
}

void check(cudnnStatus_t status, std::string_view action) {
  if (status == CUDNN_STATUS_SUCCESS)
    return;
  std::array<char, 512> reason{};
  cudnn().getLastErrorString(reason.data(), reason.size());
  throw Error("cuDNN cannot {}: {} ({})", action,
              cudnn().getErrorString(status), reason.data());
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t created = nullptr;
  check(cudnn().createDescriptor(type, &created), "create a descriptor");
  handle = {created, cudnn().destroyDescriptor};
}

Descriptor &Descriptor::set(cudnnBackendAttributeName_t name,
                            const Descriptor &other) {
  cudnnBackendDescriptor_t value = other.get();
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
             static_cast<void *>(&value));
}

Descriptor &Descriptor::set(cudnnBackendAttributeName_t name,
                            cudnnBackendAttributeType_t type, size_t count,
                            const void *values) {
  cudnnStatus_t status =
      cudnn().setAttribute(get(), name, type, int64_t(count), values);
  if (status != CUDNN_STATUS_SUCCESS)
    check(status, fmt::format("set attribute {}", int(name)));
  return *this;
}

Descriptor &Descriptor::finalize(std::string_view action) {
  check(cudnn().finalize(get()), action);
  return *this;
}

} // namespace fp8::rt::cuda
