//===- Driver.h - The CUDA driver's entry points ----------------*- C++ -*-===//

#ifndef FP8RT_CUDA_DRIVER_H
#define FP8RT_CUDA_DRIVER_H

#include <cudaTypedefs.h>

#include <string>
#include <string_view>

// Each function with the version of its signature. Asking the driver for that
// very version keeps the pointer and its type in step, whatever later releases
// do with the name.
#define FP8RT_DRIVER_FUNCTIONS(X)                                              \
  X(ctxGetStreamPriorityRange, cuCtxGetStreamPriorityRange, 5050)              \
  X(ctxPopCurrent, cuCtxPopCurrent, 4000)                                      \
  X(ctxPushCurrent, cuCtxPushCurrent, 4000)                                    \
  X(deviceGet, cuDeviceGet, 2000)                                              \
  X(deviceGetAttribute, cuDeviceGetAttribute, 2000)                            \
  X(deviceGetCount, cuDeviceGetCount, 2000)                                    \
  X(deviceGetName, cuDeviceGetName, 2000)                                      \
  X(devicePrimaryCtxRelease, cuDevicePrimaryCtxRelease, 11000)                 \
  X(devicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 7000)                    \
  X(driverGetVersion, cuDriverGetVersion, 2020)                                \
  X(eventCreate, cuEventCreate, 2000)                                          \
  X(eventDestroy, cuEventDestroy, 4000)                                        \
  X(eventElapsedTime, cuEventElapsedTime, 12080)                               \
  X(eventQuery, cuEventQuery, 2000)                                            \
  X(eventRecord, cuEventRecord, 2000)                                          \
  X(getErrorName, cuGetErrorName, 6000)                                        \
  X(getErrorString, cuGetErrorString, 6000)                                    \
  X(graphDestroy, cuGraphDestroy, 10000)                                       \
  X(graphExecDestroy, cuGraphExecDestroy, 10000)                               \
  X(graphInstantiate, cuGraphInstantiateWithFlags, 11040)                      \
  X(graphLaunch, cuGraphLaunch, 10000)                                         \
  X(init, cuInit, 2000)                                                        \
  X(launchKernel, cuLaunchKernel, 4000)                                        \
  X(memAlloc, cuMemAlloc, 3020)                                                \
  X(memFree, cuMemFree, 3020)                                                  \
  X(memGetInfo, cuMemGetInfo, 3020)                                            \
  X(memcpy3DAsync, cuMemcpy3DAsync, 3020)                                      \
  X(memcpy3DPeerAsync, cuMemcpy3DPeerAsync, 4000)                              \
  X(memcpyDtoDAsync, cuMemcpyDtoDAsync, 3020)                                  \
  X(memcpyDtoHAsync, cuMemcpyDtoHAsync, 3020)                                  \
  X(memcpyHtoDAsync, cuMemcpyHtoDAsync, 3020)                                  \
  X(memcpyPeerAsync, cuMemcpyPeerAsync, 4000)                                  \
  X(memsetD8Async, cuMemsetD8Async, 3020)                                      \
  X(moduleGetFunction, cuModuleGetFunction, 2000)                              \
  X(moduleLoadDataEx, cuModuleLoadDataEx, 2010)                                \
  X(moduleUnload, cuModuleUnload, 2000)                                        \
  X(streamBeginCapture, cuStreamBeginCapture, 10010)                           \
  X(streamCreateWithPriority, cuStreamCreateWithPriority, 5050)                \
  X(streamDestroy, cuStreamDestroy, 4000)                                      \
  X(streamEndCapture, cuStreamEndCapture, 10000)                               \
  X(streamQuery, cuStreamQuery, 2000)                                          \
  X(streamWaitEvent, cuStreamWaitEvent, 3020)

namespace fp8::rt::cuda {

struct Driver {
#define FP8RT_DECLARE(member, name, version) PFN_##name##_v##version member;
  FP8RT_DRIVER_FUNCTIONS(FP8RT_DECLARE)
#undef FP8RT_DECLARE
};

/// Loads and initializes the driver on first use. Throws Error if there is no
/// driver, it is too old, or it sees no GPU.
const Driver &driver();

/// The result's name and meaning.
std::string describe(CUresult result);

/// Throws "cannot <action>: <why>" unless the result is success.
void check(CUresult result, std::string_view action);

/// Interprets the result of querying a stream or an event.
bool hasFinished(CUresult query);

inline CUdeviceptr toDevicePointer(const void *address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_DRIVER_H
