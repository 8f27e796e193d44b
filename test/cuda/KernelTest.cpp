//===- KernelTest.cpp - Loading and launching PTX -------------------------===//

#include "Fixture.h"

#include <array>
#include <fstream>
#include <iterator>

namespace fp8::rt::test {
namespace {

using testing::ElementsAre;

/// A program with tally.ll's kernel, as two blocks of three threads.
class Kernel : public testing::Test {
protected:
  Kernel() {
    binary.isa = "sm_89";
    std::ifstream file(FP8_KERNELS "/tally.ptx");
    binary.code.assign(std::istreambuf_iterator(file), {});
    kernel.name = "tally";
    kernel.tasks = 2;
    kernel.threads = 3;
    kernel.arg_bytes = {24, 24};
    kernel.scratch_bytes = 24;
  }

  std::unique_ptr<Device> load() const {
    fb::ProgramT program = emptyProgram("sm_89");
    program.binaries.push_back(std::make_unique<fb::BinaryT>(binary));
    program.kernels.push_back(std::make_unique<fb::KernelT>(kernel));
    return createDevice(program);
  }
  auto loading() const {
    return [this] { load(); };
  }
  void setPtx(std::string_view ptx) {
    binary.code.assign(ptx.begin(), ptx.end());
  }

  fb::BinaryT binary;
  fb::KernelT kernel;
};

void launch(Device &device, const Ints &in, const Ints &out) {
  device.launch(0, std::array<void *, 2>{in.data(), out.data()});
}

TEST_F(Kernel, ScratchStartsAtZeroAndLastsBetweenCalls) {
  for (const char *architecture : {"sm_89", "sm_90", "sm_100"}) {
    Setting chip("FP8SIM_ARCH", architecture);
    auto device = load();
    Ints in(*device, {1, 2, 3, 4, 5, 6}), out(*device, std::vector(6, -1));
    for (int n = 1; n <= 3; ++n) {
      device->replay(1, [&] { launch(*device, in, out); });
      EXPECT_THAT(out.read(),
                  ElementsAre(n, 2 * n, 3 * n, 4 * n, 5 * n, 6 * n));
    }
  }
}

TEST_F(Kernel, QueuedLaunchesKeepTheirOwnArguments) {
  auto device = load();
  Ints ones(*device, std::vector(6, 1)), tens(*device, std::vector(6, 10));
  Ints first(*device, std::vector(6, 0)), second(*device, std::vector(6, 0));
  launch(*device, ones, first);
  launch(*device, tens, second);
  EXPECT_EQ(first.read(), std::vector(6, 1));
  EXPECT_EQ(second.read(), std::vector(6, 11));
}

TEST_F(Kernel, WithoutBlocksDoesNothing) {
  kernel.tasks = 0;
  auto device = load();
  Ints in(*device, {1}), out(*device, {-1});
  launch(*device, in, out);
  EXPECT_THAT(out.read(), ElementsAre(-1));
}

TEST_F(Kernel, AFaultIsReportedByTheNextWait) {
  auto device = load();
  Ints in(*device, std::vector(6, 1)), absent(*device, {});
  launch(*device, in, absent);
  EXPECT_THAT([&] { device->synchronize([] {}); },
              failsWith("queued on the GPU", "CUDA_ERROR_ILLEGAL_ADDRESS"));
}

TEST_F(Kernel, WrongLaunchesAreRefused) {
  auto device = load();
  EXPECT_THAT([&] { device->launch(0, {}); },
              failsWith("'tally' takes 2 arguments, not 0"));
  EXPECT_THAT([&] { device->launch(1, {}); }, failsWith("no kernel 1"));
}

TEST_F(Kernel, AnImpossibleGridIsRefused) {
  kernel.threads = 1025;
  EXPECT_THAT(loading(), failsWith("'tally'", "1025 threads"));
  kernel.threads = 32;
  kernel.tasks = uint64_t{1} << 32;
  EXPECT_THAT(loading(), failsWith("'tally'", "4294967296 blocks"));
}

TEST_F(Kernel, MissingCodeIsNamed) {
  kernel.name = "absent";
  EXPECT_THAT(loading(), failsWith("cannot find kernel 'absent'"));
  binary.isa = "avx2";
  EXPECT_THAT(loading(), failsWith("no PTX for sm_89"));
}

TEST_F(Kernel, PtxTooNewAsksForANewerDriver) {
  setPtx(".version 9.9\n.target sm_89\n");
  EXPECT_THAT(loading(), failsWith("driver is too old", "update", "9.9"));
}

TEST_F(Kernel, AFailedCompilationComesWithItsLog) {
  setPtx(".version 7.0\n.target sm_89\n");
  EXPECT_THAT(loading(), failsWith("cannot compile the program's PTX",
                                   "CUDA_ERROR_INVALID_PTX", "PTX 7.0"));
}

} // namespace
} // namespace fp8::rt::test
