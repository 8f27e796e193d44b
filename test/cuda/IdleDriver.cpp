//===- IdleDriver.cpp - A driver that takes kernels and runs none ---------===//
//
// NVIDIA's cuDNN offers no engine unless libcuda.so.1 has all of these, and it
// finishes a plan only once the driver has taken the plan's kernels.
//
//===----------------------------------------------------------------------===//

namespace {

/// Values of CUresult.
enum : int { Success = 0, NotSupported = 801 };

int giveHandle(void **handle) {
  static char anything;
  *handle = &anything;
  return Success;
}

} // namespace

// On x86-64, a function may ignore its last arguments.
extern "C" {

int cuLibraryLoadData(void **library) { return giveHandle(library); }
int cuLibraryGetKernel(void **kernel) { return giveHandle(kernel); }
int cuKernelSetAttribute() { return Success; }
int cuLibraryUnload() { return Success; }

#define REFUSE(name)                                                           \
  int name() { return NotSupported; }

REFUSE(cuCtxGetCurrent)
REFUSE(cuCtxGetLimit)
REFUSE(cuCtxPopCurrent)
REFUSE(cuCtxPushCurrent)
REFUSE(cuDeviceGet)
REFUSE(cuDeviceGetCount)
REFUSE(cuDriverGetVersion)
REFUSE(cuGetErrorName)
REFUSE(cuGetErrorString)
REFUSE(cuKernelGetAttribute)
REFUSE(cuLaunchCooperativeKernel)
REFUSE(cuLaunchKernel)
REFUSE(cuLaunchKernelEx)
REFUSE(cuLibraryLoadFromFile)
REFUSE(cuLinkAddData)
REFUSE(cuLinkComplete)
REFUSE(cuLinkCreate)
REFUSE(cuLinkDestroy)
REFUSE(cuOccupancyMaxPotentialClusterSize)
REFUSE(cuStreamGetCtx)

} // extern "C"
