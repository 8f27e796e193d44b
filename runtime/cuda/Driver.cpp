//===- Driver.cpp - The CUDA driver's entry points ------------------------===//

#include "cuda/Driver.h"

#include "cuda/Cuda.h"
#include "cuda/Library.h"
#include "support/Error.h"

namespace fp8::rt::cuda {
namespace {

/// What cuBLASLt 13 needs, as 1000 * major + 10 * minor.
constexpr int oldestVersion = 13000;

constexpr const char *noGpu =
    "the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, "
    "or compile the program with --target cpu";

std::string describe(const Driver &api, CUresult result) {
  const char *name = nullptr, *meaning = nullptr;
  if (api.getErrorName(result, &name) != CUDA_SUCCESS ||
      api.getErrorString(result, &meaning) != CUDA_SUCCESS)
    return fmt::format("CUDA error {}", static_cast<int>(result));
  return fmt::format("{} ({})", meaning, name);
}

Driver loadDriver() {
  Library library("libcuda.so.1",
                  "a GPU program needs a GPU and NVIDIA driver 580 (CUDA 13.0) "
                  "or later: install that, or compile with --target cpu");
  PFN_cuGetProcAddress_v12000 getProcAddress = nullptr;
  library.bind(getProcAddress, "cuGetProcAddress_v2");
  auto find = [&](const char *name, int version) {
    // An unknown name yields success and null.
    void *address = nullptr;
    if (getProcAddress(name, &address, version,
                       CU_GET_PROC_ADDRESS_LEGACY_STREAM,
                       nullptr) != CUDA_SUCCESS ||
        !address)
      library.refuseAsTooOld(fmt::format("it lacks {}", name));
    return address;
  };

  Driver api;
#define FP8RT_BIND(member, name, version)                                      \
  api.member = reinterpret_cast<decltype(api.member)>(find(#name, version));
  // The version first: it says more than the name of a missing function.
  FP8RT_BIND(driverGetVersion, cuDriverGetVersion, 2020)
  int version = 0;
  if (api.driverGetVersion(&version) == CUDA_SUCCESS && version < oldestVersion)
    library.refuseAsTooOld(fmt::format("the driver supports CUDA {}.{}",
                                       version / 1000, version % 1000 / 10));
  FP8RT_DRIVER_FUNCTIONS(FP8RT_BIND)
#undef FP8RT_BIND

  CUresult result = api.init(0);
  if (result == CUDA_ERROR_NO_DEVICE)
    throw Error("{}", noGpu);
  if (result != CUDA_SUCCESS)
    throw Error("cannot start the NVIDIA driver: {}; check that nvidia-smi "
                "lists a GPU",
                describe(api, result));
  return api;
}

} // namespace

const Driver &driver() {
  static const Driver api = loadDriver();
  return api;
}

std::string describe(CUresult result) { return describe(driver(), result); }

void check(CUresult result, std::string_view action) {
  if (result != CUDA_SUCCESS)
    throw Error("cannot {}: {}", action, describe(result));
}

bool hasFinished(CUresult query) {
  if (query == CUDA_ERROR_NOT_READY)
    return false;
  check(query, "finish the work queued on the GPU");
  return true;
}

} // namespace fp8::rt::cuda

unsigned fp8::rt::countCudaDevices() {
  int count = 0;
  cuda::check(cuda::driver().deviceGetCount(&count), "count the GPUs");
  if (count == 0)
    throw Error("{}", cuda::noGpu);
  return count;
}
