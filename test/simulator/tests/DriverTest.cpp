//===- DriverTest.cpp - Devices, memory, modules and launches -------------===//

#include "Fixture.h"

#include <thread>

using namespace fp8::sim;
using testing::Each;
using testing::ElementsAre;

TEST(Driver, FindsEntryPointsByVersion) {
  auto find = [](const char *name, int version) {
    void *address = &version;
    EXPECT_OK(cuGetProcAddress(name, &address, version, 0, nullptr));
    return address;
  };
  EXPECT_EQ(find("cuCtxSynchronize", 12090), &cuCtxSynchronize);
  EXPECT_EQ(find("cuCtxSynchronize", 13000), &cuCtxSynchronize_v2);
  EXPECT_EQ(find("cuGraphLaunch", 9000), nullptr);
  EXPECT_EQ(find("cuMemAlloc_v2", 13000), nullptr);

  Setting old("FP8SIM_DRIVER_VERSION", "12040");
  void *address = nullptr;
  EXPECT_REFUSED(cuGetProcAddress("cuInit", &address, 13000, 0, nullptr),
                 CUDA_ERROR_INVALID_VALUE, "the driver's is 12040");
}

TEST(Driver, HasTheGpusThatTheSettingsName) {
  Setting arch("FP8SIM_ARCH", "sm_89"), gpus("FP8SIM_GPUS", "3");
  int value = 0;
  EXPECT_OK(cuInit(0));
  EXPECT_OK(cuDeviceGetAttribute(
      &value, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 2));
  EXPECT_EQ(value, 9);
  EXPECT_REFUSED(cuDeviceGet(&value, 3), CUDA_ERROR_INVALID_DEVICE, "among 3");

  Setting visible("CUDA_VISIBLE_DEVICES", "2,1");
  EXPECT_OK(cuDeviceGetCount(&value));
  EXPECT_EQ(value, 2);
  Setting none("FP8SIM_GPUS", "0");
  EXPECT_REFUSED(cuInit(0), CUDA_ERROR_NO_DEVICE, "no GPU");
  Setting wrong("FP8SIM_ARCH", "hopper");
  EXPECT_REFUSED(cuInit(0), CUDA_ERROR_INVALID_VALUE,
                 "FP8SIM_ARCH is 'hopper'");
}

TEST(Driver, NeedsTheRightContextOnEachThread) {
  Gpu first(0);
  CUdeviceptr ofFirst = allocate(4);
  std::thread([&] {
    EXPECT_REFUSED(cuMemFree(ofFirst), CUDA_ERROR_INVALID_CONTEXT,
                   "no context is current");
  }).join();

  Gpu second(1);
  EXPECT_REFUSED(cuMemsetD8Async(allocate(4), 0, 4, first.stream),
                 CUDA_ERROR_INVALID_HANDLE, "stream belongs to GPU 0");
  EXPECT_REFUSED(cuMemsetD8(ofFirst, 0, 4), CUDA_ERROR_INVALID_VALUE,
                 "not memory of this GPU");
}

TEST(Driver, RefusesDestroyedHandles) {
  Gpu gpu;
  CUstream stream = newStream();
  EXPECT_OK(cuStreamDestroy(stream));
  EXPECT_REFUSED(cuStreamQuery(stream), CUDA_ERROR_INVALID_HANDLE, "destroyed");
}

TEST(Driver, RunsOutOfMemory) {
  Setting memory("FP8SIM_MEMORY_MIB", "1");
  Gpu gpu;
  CUdeviceptr most = allocate(1000000), more = 0;
  EXPECT_REFUSED(cuMemAlloc(&more, 50000), CUDA_ERROR_OUT_OF_MEMORY,
                 "48576 are free");
  EXPECT_REFUSED(cuMemAlloc(&more, 0), CUDA_ERROR_INVALID_VALUE, "0 bytes");
  EXPECT_REFUSED(cuMemFree(most + 256), CUDA_ERROR_INVALID_VALUE,
                 "not the start");
  EXPECT_OK(cuMemFree(most));
  EXPECT_OK(cuMemAlloc(&more, 50000));
}

TEST(DriverDeathTest, HostCannotTouchDeviceMemory) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  Gpu gpu;
  auto *value = static_cast<volatile int *>(pointer(upload<int>({7})));
  EXPECT_EXIT(std::exit(*value), testing::KilledBySignal(SIGSEGV), "");
}

TEST(DriverDeathTest, ForkedChildCannotUseTheDriver) {
  GTEST_FLAG_SET(death_test_style, "fast");
  EXPECT_OK(cuInit(0));
  EXPECT_EXIT(_exit(cuInit(0)),
              testing::ExitedWithCode(CUDA_ERROR_NOT_INITIALIZED), "forked");
}

TEST(Driver, CopiesKeepMemoryUninitialized) {
  Gpu gpu;
  CUdeviceptr zeros = upload<uint8_t>({0, 0, 0, 0});
  EXPECT_OK(cuMemcpyDtoD(zeros + 1, allocate(2), 2));
  EXPECT_THAT(download<uint8_t>(zeros, 4), ElementsAre(0, 0xff, 0xff, 0));
}

TEST(Driver, CopiesRectangles) {
  Gpu gpu;
  CUdeviceptr target = upload(std::vector<uint8_t>(6));
  CUDA_MEMCPY3D copy{.srcXInBytes = 1,
                     .srcMemoryType = CU_MEMORYTYPE_DEVICE,
                     .srcDevice = upload(sequence<uint8_t>(8)),
                     .srcPitch = 4,
                     .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                     .dstDevice = target,
                     .dstPitch = 3,
                     .WidthInBytes = 2,
                     .Height = 2,
                     .Depth = 1};
  EXPECT_OK(cuMemcpy3DAsync(&copy, gpu.stream));
  EXPECT_THAT(download<uint8_t>(target, 6), ElementsAre(1, 2, 0, 5, 6, 0));
}

TEST(Driver, RefusesBadCopies) {
  Gpu gpu;
  CUdeviceptr buffer = allocate(8);
  char host[16] = {};
  EXPECT_REFUSED(cuMemcpyHtoD(buffer, host, 9), CUDA_ERROR_INVALID_VALUE,
                 "ends after 8");
  EXPECT_REFUSED(cuMemcpyHtoD(buffer, pointer(allocate(8)), 8),
                 CUDA_ERROR_INVALID_VALUE, "device memory, not the host's");
  EXPECT_REFUSED(cuMemcpyDtoD(buffer + 2, buffer, 4), CUDA_ERROR_INVALID_VALUE,
                 "overlap");
  EXPECT_REFUSED(cuMemsetD32Async(buffer + 2, 0, 1, gpu.stream),
                 CUDA_ERROR_INVALID_VALUE, "not aligned");
}

TEST(Driver, ChecksPtxAgainstDriverAndGpu) {
  Gpu gpu;
  CUmodule module = nullptr;
  auto load = [&](const char *ptx) { return cuModuleLoadData(&module, ptx); };
  EXPECT_REFUSED(load("\177ELF"), CUDA_ERROR_INVALID_IMAGE, "not PTX");
  EXPECT_REFUSED(load(".version 9.1\n.target sm_90\n"),
                 CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "9.1 is too new");
  EXPECT_REFUSED(load(".version 8.5\n.target sm_100\n"), CUDA_ERROR_INVALID_PTX,
                 "does not know sm_100");
  EXPECT_REFUSED(load(".version 8.7\n.target sm_100\n"), CUDA_ERROR_INVALID_PTX,
                 "does not run on sm_90");
  EXPECT_REFUSED(load(".version 9.0\n.target sm_90a\n"),
                 CUDA_ERROR_FILE_NOT_FOUND, "FP8SIM_KERNELS");

  Setting blackwell("FP8SIM_ARCH", "sm_100");
  Gpu newer(1);
  EXPECT_REFUSED(load(".version 8.7\n.target sm_90a\n"), CUDA_ERROR_INVALID_PTX,
                 "sm_90a does not run on sm_100");
  EXPECT_OK(loadModule(&module, "faults"));
  Setting old("FP8SIM_DRIVER_VERSION", "12060");
  EXPECT_REFUSED(loadModule(&module, "faults"),
                 CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "8.7 is too new");
}

TEST(Driver, NamesWhatAModuleLacksOrNeeds) {
  Gpu gpu;
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  EXPECT_REFUSED(loadModule(&module, "unknown"), CUDA_ERROR_NOT_SUPPORTED,
                 "llvm.nvvm.read.ptx.sreg.globaltimer");
  EXPECT_OK(loadModule(&module, "faults"));
  EXPECT_REFUSED(cuModuleGetFunction(&kernel, module, "absent"),
                 CUDA_ERROR_NOT_FOUND, "no kernel absent");
}

TEST(Driver, EnforcesLaunchLimits) {
  Gpu gpu;
  CUfunction shift = loadKernel("faults", "shift");
  CUdeviceptr data = allocate(256);
  auto invalid = CUDA_ERROR_INVALID_VALUE;
  EXPECT_REFUSED(launch(shift, 0, 32, nullptr, data, data, 0), invalid, "grid");
  EXPECT_REFUSED(launch(shift, 1u << 31, 32, nullptr, data, data, 0), invalid,
                 "grid");
  EXPECT_REFUSED(launch(shift, 1, 1056, nullptr, data, data, 0), invalid,
                 "1024 threads a block");
  EXPECT_REFUSED(
      launch(loadKernel("faults", "vector"), 1, 96, nullptr, data, data, 0),
      invalid, "64 threads a block");
  EXPECT_REFUSED(cuLaunchKernel(loadKernel("faults", "reverse"), 1, 1, 1, 64, 1,
                                1, 48 << 10, nullptr, nullptr, nullptr),
                 invalid, "49408 bytes of shared memory");
  Gpu other(1);
  EXPECT_REFUSED(launch(shift, 1, 32, nullptr, data, data, 0),
                 CUDA_ERROR_INVALID_HANDLE, "another context");
}

TEST(Driver, CountsCalls) {
  Gpu gpu;
  CUfunction tally = loadKernel("faults", "tally");
  auto read = [] {
    return std::array{fp8simCounter("allocations"),
                      fp8simCounter("kernel_launches"),
                      fp8simCounter("synchronizations")};
  };
  auto before = read();
  CUdeviceptr data = allocate(4);
  EXPECT_OK(cuMemsetD8Async(data, 0, 4, gpu.stream));
  EXPECT_OK(launch(tally, 1, 32, gpu.stream, data, data, 0));
  EXPECT_OK(cuStreamSynchronize(gpu.stream));
  auto after = read();
  std::ranges::transform(after, before, after.begin(), std::minus());
  EXPECT_THAT(after, Each(1));
  EXPECT_EQ(fp8simCounter("absent"), -1);
}
