//===- ProcAddress.cpp - Entry points by name and version -----------------===//

#include "driver/Entry.h"

#include <cudaTypedefs.h>

using namespace fp8::sim;

namespace {
struct Symbol {
  std::string_view name;
  /// The CUDA version that gave the name this signature.
  int version;
  void *address;
};
} // namespace

// The cast checks each function against NVIDIA's type for that version.
#define SYMBOL_AS(name, version, function)                                     \
  {#name, version,                                                             \
   reinterpret_cast<void *>(static_cast<PFN_##name##_v##version>(function))}
#define SYMBOL(name, version)                                                  \
  {#name, version,                                                             \
   reinterpret_cast<void *>(static_cast<PFN_##name##_v##version>(name))}

/// The versions of one name ascend.
static const Symbol symbols[] = {
    SYMBOL(cuCtxGetCurrent, 4000),
    SYMBOL(cuCtxGetDevice, 2000),
    SYMBOL_AS(cuCtxGetDevice, 13000, cuCtxGetDevice_v2),
    SYMBOL(cuCtxGetStreamPriorityRange, 5050),
    SYMBOL(cuCtxPopCurrent, 4000),
    SYMBOL(cuCtxPushCurrent, 4000),
    SYMBOL(cuCtxSetCurrent, 4000),
    SYMBOL(cuCtxSynchronize, 2000),
    SYMBOL_AS(cuCtxSynchronize, 13000, cuCtxSynchronize_v2),
    SYMBOL(cuDeviceGet, 2000),
    SYMBOL(cuDeviceGetAttribute, 2000),
    SYMBOL(cuDeviceGetCount, 2000),
    SYMBOL(cuDeviceGetName, 2000),
    SYMBOL(cuDevicePrimaryCtxRelease, 11000),
    SYMBOL(cuDevicePrimaryCtxRetain, 7000),
    SYMBOL(cuDeviceTotalMem, 3020),
    SYMBOL(cuDriverGetVersion, 2020),
    SYMBOL(cuEventCreate, 2000),
    SYMBOL(cuEventDestroy, 4000),
    SYMBOL(cuEventElapsedTime, 12080),
    SYMBOL(cuEventQuery, 2000),
    SYMBOL(cuEventRecord, 2000),
    SYMBOL(cuEventSynchronize, 2000),
    SYMBOL(cuFuncGetAttribute, 2020),
    SYMBOL(cuFuncLoad, 12040),
    SYMBOL(cuGetErrorName, 6000),
    SYMBOL(cuGetErrorString, 6000),
    SYMBOL(cuGetProcAddress, 12000),
    SYMBOL(cuGraphDestroy, 10000),
    SYMBOL(cuGraphExecDestroy, 10000),
    SYMBOL(cuGraphInstantiateWithFlags, 11040),
    SYMBOL(cuGraphLaunch, 10000),
    SYMBOL(cuInit, 2000),
    SYMBOL(cuLaunchKernel, 4000),
    SYMBOL(cuLaunchKernelEx, 11060),
    SYMBOL(cuMemAlloc, 3020),
    SYMBOL(cuMemAllocHost, 3020),
    SYMBOL(cuMemFree, 3020),
    SYMBOL(cuMemFreeHost, 2000),
    SYMBOL(cuMemGetInfo, 3020),
    SYMBOL(cuMemHostAlloc, 2020),
    SYMBOL(cuMemcpy3DAsync, 3020),
    SYMBOL(cuMemcpy3DPeerAsync, 4000),
    SYMBOL(cuMemcpyDtoD, 3020),
    SYMBOL(cuMemcpyDtoDAsync, 3020),
    SYMBOL(cuMemcpyDtoH, 3020),
    SYMBOL(cuMemcpyDtoHAsync, 3020),
    SYMBOL(cuMemcpyHtoD, 3020),
    SYMBOL(cuMemcpyHtoDAsync, 3020),
    SYMBOL(cuMemcpyPeerAsync, 4000),
    SYMBOL(cuMemsetD32Async, 3020),
    SYMBOL(cuMemsetD8, 3020),
    SYMBOL(cuMemsetD8Async, 3020),
    SYMBOL(cuModuleGetFunction, 2000),
    SYMBOL(cuModuleLoadData, 2000),
    SYMBOL(cuModuleLoadDataEx, 2010),
    SYMBOL(cuModuleUnload, 2000),
    SYMBOL(cuStreamBeginCapture, 10010),
    SYMBOL(cuStreamCreate, 2000),
    SYMBOL(cuStreamCreateWithPriority, 5050),
    SYMBOL(cuStreamDestroy, 4000),
    SYMBOL(cuStreamEndCapture, 10000),
    SYMBOL(cuStreamGetCtx, 9020),
    SYMBOL_AS(cuStreamGetCtx, 12050, cuStreamGetCtx_v2),
    SYMBOL(cuStreamIsCapturing, 10000),
    SYMBOL(cuStreamQuery, 2000),
    SYMBOL(cuStreamSynchronize, 2000),
    SYMBOL(cuStreamWaitEvent, 3020),
    SYMBOL(cuThreadExchangeStreamCaptureMode, 10010),
};

CUresult cuGetProcAddress(const char *name, void **address, int version,
                          cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
  return driverCall([&] {
    out(address) = nullptr;
    require(version <= driverVersion(), CUDA_ERROR_INVALID_VALUE,
            "{} was asked for at version {}, and the driver's is {}", name,
            version, driverVersion());
    require(flags <= CU_GET_PROC_ADDRESS_LEGACY_STREAM,
            CUDA_ERROR_NOT_SUPPORTED, "the per-thread stream is not simulated");
    auto outcome = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    for (const Symbol &symbol : symbols) {
      if (symbol.name != name)
        continue;
      if (symbol.version <= version)
        *address = symbol.address;
      outcome = *address ? CU_GET_PROC_ADDRESS_SUCCESS
                         : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    }
    if (status)
      *status = outcome;
  });
}
