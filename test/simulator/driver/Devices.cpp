//===- Devices.cpp - The driver's devices and contexts --------------------===//

#include "driver/Entry.h"

#include <cstdio>

using namespace fp8::sim;

static void requireDevice(CUdevice device) {
  requireDriver();
  int gpus = visibleGpus().size();
  require(0 <= device && device < gpus, CUDA_ERROR_INVALID_DEVICE,
          "there is no device {} among {}", device, gpus);
}

static int attributeOf(CUdevice device, CUdevice_attribute attribute) {
  const Chip &chip = simulatedChip();
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    return chip.capability / 10;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    return chip.capability % 10;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    return chip.multiprocessors;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
    return chip.threadsPerMultiprocessor;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    return 1024;
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
    return INT32_MAX;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
    return 48 << 10;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    return chip.optInSharedBytes;
  case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
    return 32;
  case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
    return visibleGpus()[device];
  default:
    refuse(CUDA_ERROR_NOT_SUPPORTED, "device attribute {} is not simulated",
           static_cast<int>(attribute));
  }
}

static Context &givenOrCurrent(CUcontext handle) {
  return handle ? contextOf(handle) : currentContext();
}

CUresult cuInit(unsigned flags) {
  return driverCall([&] {
    require(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    initializeDriver();
  });
}

CUresult cuDriverGetVersion(int *version) {
  return driverCall([&] { out(version) = driverVersion(); });
}

CUresult cuDeviceGetCount(int *count) {
  return driverCall([&] {
    requireDriver();
    out(count) = visibleGpus().size();
  });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return driverCall([&] {
    requireDevice(ordinal);
    out(device) = ordinal;
  });
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
  return driverCall([&] {
    requireDevice(device);
    std::snprintf(&out(name), length, "Simulated sm_%d",
                  simulatedChip().capability);
  });
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
  return driverCall([&] {
    requireDevice(device);
    out(bytes) = deviceMemoryBytes();
  });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute,
                              CUdevice device) {
  return driverCall([&] {
    requireDevice(device);
    out(value) = attributeOf(device, attribute);
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  return driverCall([&] {
    requireDevice(device);
    CUcontext &result = out(context);
    result = handleOf(&retainPrimaryContext(device));
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return driverCall([&] {
    requireDriver();
    releasePrimaryContext(device);
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return driverCall([&] { contextStack().push_back(&contextOf(context)); });
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  return driverCall([&] {
    require(!contextStack().empty(), CUDA_ERROR_INVALID_CONTEXT,
            "no context is current on this thread");
    if (context)
      *context = handleOf(contextStack().back());
    contextStack().pop_back();
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return driverCall([&] {
    Context *next = context ? &contextOf(context) : nullptr;
    if (!contextStack().empty())
      contextStack().pop_back();
    if (next)
      contextStack().push_back(next);
  });
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  return driverCall([&] {
    requireDriver();
    out(context) =
        contextStack().empty() ? nullptr : handleOf(contextStack().back());
  });
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context) {
  return driverCall([&] { out(device) = givenOrCurrent(context).device; });
}

CUresult cuCtxGetDevice(CUdevice *device) {
  return cuCtxGetDevice_v2(device, nullptr);
}

CUresult cuCtxSynchronize_v2(CUcontext handle) {
  return driverCall([&] {
    Context &context = givenOrCurrent(handle);
    for (Stream *stream : context.streams)
      stream->requireNotCapturing("waiting for the context");
    synchronize(context, scheduler().endOf(context));
  });
}

CUresult cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  return driverCall([&] {
    currentContext();
    if (least)
      *least = 0;
    if (greatest)
      *greatest = -5;
  });
}
