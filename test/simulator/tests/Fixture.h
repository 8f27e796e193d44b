//===- Fixture.h - A simulated GPU for one test -----------------*- C++ -*-===//

#ifndef FP8SIM_TESTS_FIXTURE_H
#define FP8SIM_TESTS_FIXTURE_H

#include "support/Counters.h"

#include <cuda.h>
#include <gmock/gmock.h>

#include <fstream>
#include <numeric>

#define EXPECT_OK(call) EXPECT_EQ(static_cast<int>(call), 0)

/// The call returns `status`, and prints a reason that matches `pattern`.
#define EXPECT_REFUSED(call, status, pattern)                                  \
  do {                                                                         \
    testing::internal::CaptureStderr();                                        \
    auto returned = (call);                                                    \
    std::string printed = testing::internal::GetCapturedStderr();              \
    EXPECT_EQ(returned, status) << printed;                                    \
    EXPECT_THAT(printed, testing::ContainsRegex(pattern));                     \
  } while (false)

namespace fp8::sim {

/// Sets an environment variable for a scope.
struct Setting {
  Setting(const char *name, const char *value) : name(name) {
    setenv(name, value, /*overwrite=*/true);
  }
  ~Setting() { unsetenv(name); }
  const char *name;
};

/// Makes a GPU's context current on this thread, with a stream in it.
struct Gpu {
  explicit Gpu(CUdevice device = 0) : device(device) {
    EXPECT_OK(cuInit(0));
    EXPECT_OK(cuDevicePrimaryCtxRetain(&context, device));
    EXPECT_OK(cuCtxPushCurrent(context));
    EXPECT_OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  }
  ~Gpu() {
    EXPECT_OK(cuStreamDestroy(stream));
    EXPECT_OK(cuCtxPopCurrent(nullptr));
    EXPECT_OK(cuDevicePrimaryCtxRelease(device));
  }
  CUdevice device;
  CUcontext context;
  CUstream stream;
};

inline CUstream newStream(unsigned flags = CU_STREAM_NON_BLOCKING) {
  CUstream stream = nullptr;
  EXPECT_OK(cuStreamCreate(&stream, flags));
  return stream;
}

inline CUevent recordEvent(CUstream stream) {
  CUevent event = nullptr;
  EXPECT_OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  EXPECT_OK(cuEventRecord(event, stream));
  return event;
}

inline CUgraphExec instantiateCapture(CUstream stream) {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  EXPECT_OK(cuStreamEndCapture(stream, &graph));
  EXPECT_OK(cuGraphInstantiate(&executable, graph, 0));
  EXPECT_OK(cuGraphDestroy(graph));
  return executable;
}

inline CUdeviceptr allocate(size_t bytes) {
  CUdeviceptr address = 0;
  EXPECT_OK(cuMemAlloc(&address, bytes));
  return address;
}

template <typename T>
CUdeviceptr upload(const std::vector<T> &values) {
  CUdeviceptr address = allocate(values.size() * sizeof(T));
  EXPECT_OK(cuMemcpyHtoD(address, values.data(), values.size() * sizeof(T)));
  EXPECT_OK(cuStreamSynchronize(nullptr));
  return address;
}

/// Waits for the whole GPU first.
template <typename T>
std::vector<T> download(CUdeviceptr address, size_t count) {
  std::vector<T> values(count);
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_OK(cuMemcpyDtoH(values.data(), address, count * sizeof(T)));
  return values;
}

inline void *pointer(CUdeviceptr address) {
  return reinterpret_cast<void *>(address);
}

template <typename T = int>
std::vector<T> sequence(size_t count, T first = 0) {
  std::vector<T> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

inline CUresult loadModule(CUmodule *module, const std::string &name) {
  Setting kernels("FP8SIM_KERNELS", "/no/such/folder:" FP8_KERNELS);
  std::string ptx;
  std::getline(std::ifstream(FP8_KERNELS "/" + name + ".ptx"), ptx, '\0');
  return cuModuleLoadData(module, ptx.c_str());
}

inline CUfunction loadKernel(const char *moduleName, const char *name) {
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  EXPECT_OK(loadModule(&module, moduleName));
  EXPECT_OK(cuModuleGetFunction(&kernel, module, name));
  return kernel;
}

template <typename... Args>
CUresult launch(CUfunction kernel, unsigned blocks, unsigned threads,
                CUstream stream, Args... arguments) {
  void *parameters[] = {&arguments...};
  return cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream,
                        parameters, nullptr);
}

} // namespace fp8::sim

#endif // FP8SIM_TESTS_FIXTURE_H
