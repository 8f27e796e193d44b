//===- ErrorTest.cpp - What a user is told when a GPU is unfit ------------===//

#include "Ranks.h"

#include <cstdio>
#include <cstdlib>

namespace fp8::rt::test {
namespace {

/// Libraries load once in a process, so `action` runs in a fresh one.
void expectOutcome(void (*action)(), const std::string &pattern) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  auto report = [&] {
    try {
      action();
      std::fputs("succeeded", stderr);
    } catch (const Error &error) {
      std::fputs(error.what(), stderr);
    }
    std::_Exit(0);
  };
  EXPECT_EXIT(report(), testing::ExitedWithCode(0), pattern);
}

/// Puts an "unloadable" or an "old" library ahead of the simulator's.
Setting shadow(std::string_view kind, std::string_view soname) {
  return {"LD_LIBRARY_PATH",
          fmt::format("{}/{}/{}:{}", FP8_UNFIT_LIBRARIES, kind, soname,
                      std::getenv("LD_LIBRARY_PATH"))};
}

void useDevice() { Ints(*createDevice(), {1}).read(); }

void useMatmul() {
  flatbuffers::FlatBufferBuilder builder;
  auto matrix = fb::CreateMatrix(builder);
  createDevice()->plan(*flatbuffers::GetTemporaryPointer(
      builder, fb::CreateMatmul(builder, 1, 1, 1, matrix, matrix)));
}

void useAttention() {
  flatbuffers::FlatBufferBuilder builder;
  createDevice()->plan(*flatbuffers::GetTemporaryPointer(
      builder,
      fb::CreateAttention(builder, 1, 2, 2, 1, 1, 8, 8, fb::DType::BF16)));
}

void useNccl() {
  MemoryStore store(never);
  createNcclCommunicator(*createDevice(), store, "tp", 0, 1, never);
}

TEST(Loading, NoDriver) {
  Setting path = shadow("unloadable", "libcuda.so.1");
  expectOutcome(useDevice, "cannot load libcuda.so.1 .*needs a GPU and NVIDIA "
                           "driver 580.*--target cpu");
}

TEST(Loading, NoGpu) {
  Setting visible("CUDA_VISIBLE_DEVICES", "");
  expectOutcome([] { countCudaDevices(); },
                "sees no GPU.*CUDA_VISIBLE_DEVICES");
}

TEST(Loading, OldDriver) {
  Setting version("FP8SIM_DRIVER_VERSION", "12040");
  expectOutcome(useDevice,
                "libcuda.so.1 is too old: .* CUDA 12.4; .*driver 580");
}

TEST(Loading, DriverFromBeforeCuda12) {
  Setting path = shadow("old", "libcuda.so.1");
  expectOutcome(useDevice, "libcuda.so.1 is too old.*driver 580");
}

TEST(Loading, NoCublasLt) {
  Setting path = shadow("unloadable", "libcublasLt.so.13");
  expectOutcome(useMatmul, "cannot load libcublasLt.so.13 .*LD_LIBRARY_PATH");
  expectOutcome(useNccl, "succeeded");
}

TEST(Loading, OldCublasLt) {
  Setting path = shadow("old", "libcublasLt.so.13");
  expectOutcome(useMatmul, "libcublasLt.so.13 is too old: it lacks cublasLt");
}

TEST(Loading, NoCudnn) {
  expectOutcome(useAttention, "succeeded");
  Setting path = shadow("unloadable", "libcudnn.so.9");
  expectOutcome(
      useAttention,
      "cannot load libcudnn.so.9 .*LD_LIBRARY_PATH.*--plain-attention");
  expectOutcome(useMatmul, "succeeded");
}

TEST(Loading, OldCudnn) {
  Setting path = shadow("old", "libcudnn.so.9");
  expectOutcome(useAttention, "too old: it is cuDNN 9.10.2; .* 9.19 or later");
}

TEST(Loading, NoNccl) {
  Setting path = shadow("unloadable", "libnccl.so.2");
  expectOutcome(useNccl, "cannot load libnccl.so.2 .*LD_LIBRARY_PATH");
  expectOutcome(useMatmul, "succeeded");
}

TEST(Loading, OldNccl) {
  Setting path = shadow("old", "libnccl.so.2");
  expectOutcome(useNccl, "too old: it is NCCL 2.18.3; .* 2.28 or later");
}

TEST(Gpu, TooFew) {
  Setting gpus("FP8SIM_GPUS", "2");
  EXPECT_EQ(countCudaDevices(), 2U);
  EXPECT_THAT([] { createDevice({.ordinal = 2}); },
              failsWith("no GPU 2", "sees only 2"));
}

TEST(Gpu, OlderThanTheTarget) {
  Setting chip("FP8SIM_ARCH", "sm_89");
  EXPECT_THAT([] { createDevice(emptyProgram("sm_90")); },
              failsWith("wrong GPU architecture", "compiled for sm_90",
                        "--target sm_89"));
}

TEST(Gpu, WithoutFloat8) {
  Setting chip("FP8SIM_ARCH", "sm_80");
  EXPECT_THAT([] { createDevice(); },
              failsWith("sm_80", "float8 needs sm_89", "--target cpu"));
}

TEST(Gpu, GivenACpuProgram) {
  EXPECT_THAT([] { createDevice(emptyProgram("cpu")); },
              failsWith("cannot run a program for target 'cpu'"));
  flatbuffers::FlatBufferBuilder builder;
  const fb::PackMatrix *step =
      flatbuffers::GetTemporaryPointer(builder, fb::CreatePackMatrix(builder));
  EXPECT_THAT([&] { createDevice()->pack(*step, nullptr, nullptr); },
              failsWith("PackMatrix"));
  const fb::Attention *attention =
      flatbuffers::GetTemporaryPointer(builder, fb::CreateAttention(builder));
  EXPECT_THAT([&] { createDevice()->plan(*attention); },
              failsWith("cannot run an Attention step"));
}

TEST(Gpu, OutOfMemory) {
  Setting memory("FP8SIM_MEMORY_MIB", "8");
  auto device = createDevice();
  Buffer held = device->allocate(6 << 20);
  EXPECT_THAT([&] { device->allocate(4 << 20); },
              failsWith("out of memory on GPU 0", "asked for 4194304 bytes",
                        "2097152 of 8388608 free"));
  held.reset();
  EXPECT_NE(device->allocate(4 << 20), nullptr);
}

} // namespace
} // namespace fp8::rt::test
