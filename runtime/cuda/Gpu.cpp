//===- Gpu.cpp - One GPU's context and resources --------------------------===//

#include "cuda/Gpu.h"

#include "cuda/Cuda.h"
#include "support/Error.h"

#include <algorithm>
#include <array>

namespace fp8::rt::cuda {

Gpu::Scope::Scope(const Gpu &gpu) {
  check(driver().ctxPushCurrent(gpu.context), "enter the GPU's context");
}

Gpu::Scope::~Scope() { popContext(); }

void Gpu::popContext() {
  CUcontext popped = nullptr;
  driver().ctxPopCurrent(&popped);
}

Gpu::Gpu(unsigned ordinal) {
  if (unsigned count = countCudaDevices(); ordinal >= count)
    throw Error("there is no GPU {}: the driver sees only {}; each rank needs "
                "its own, so check CUDA_VISIBLE_DEVICES or use a smaller mesh",
                ordinal, count);
  check(driver().deviceGet(&device, ordinal), "find the GPU");

  auto query = [&](CUdevice_attribute attribute) {
    int value = 0;
    check(driver().deviceGetAttribute(&value, attribute, device),
          "read the GPU's architecture");
    return value;
  };
  computeCapability = 10 * query(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                      query(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  std::array<char, 256> model{};
  check(driver().deviceGetName(model.data(), model.size() - 1, device),
        "read the GPU's name");
  description = fmt::format("GPU {} ({}, sm_{})", ordinal, model.data(),
                            computeCapability);

  check(driver().devicePrimaryCtxRetain(&context, device),
        "open " + description);
}

Gpu::~Gpu() { driver().devicePrimaryCtxRelease(device); }

Buffer Gpu::allocate(size_t bytes) const {
  Scope scope(*this);
  // The driver aligns to 256 bytes, and refuses a size of 0.
  CUdeviceptr address = 0;
  CUresult result = driver().memAlloc(&address, std::max<size_t>(bytes, 1));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    size_t free = 0, total = 0;
    check(driver().memGetInfo(&free, &total), "measure free GPU memory");
    throw Error("out of memory on {}: asked for {} bytes, with {} of {} free; "
                "free some, or use smaller shapes or more ranks",
                description, bytes, free, total);
  }
  check(result, "allocate GPU memory");
  return own(reinterpret_cast<std::byte *>(address), [](std::byte *memory) {
    driver().memFree(toDevicePointer(memory));
  });
}

Owned<CUevent> Gpu::createEvent(unsigned flags) const {
  Scope scope(*this);
  CUevent event = nullptr;
  check(driver().eventCreate(&event, flags), "create a CUDA event");
  return own(event, driver().eventDestroy);
}

} // namespace fp8::rt::cuda
