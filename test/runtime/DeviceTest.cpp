//===- DeviceTest.cpp - What every device must do -------------------------===//

#include "Group.h"

#include "cpu/KernelLibrary.h"

namespace fp8::rt::test {
namespace {

class DeviceConformance : public testing::TestWithParam<const char *> {
protected:
  Device &start(unsigned threads = 3) {
    program = draft.open();
    device = createDevice(*program, 0, threads);
    return *device;
  }

  void finish() {
    device->synchronize([] {});
  }

  Draft draft{GetParam()};
  std::shared_ptr<const Program> program;
  std::unique_ptr<Device> device;
};

TEST_P(DeviceConformance, HoldsAndCopiesAlignedMemory) {
  Device &device = start();
  for (size_t count : {1, 1000, 700'001}) {
    Array source(device, ramp(count)), result(device, Floats(count, -1));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(source.data()) % 256, 0U);
    device.copy(result.data(), source.data(), source.bytes());
    EXPECT_EQ(result.read(), ramp(count));
  }
}

TEST_P(DeviceConformance, SaysWhenMemoryRunsOut) {
  EXPECT_THAT(errorOf([&] { start().allocate(size_t(1) << 55); }),
              HasSubstr("out of memory"));
}

TEST_P(DeviceConformance, RunsEachTaskOnce) {
  // Fewer tasks than threads, uneven shares, and a grain that idles threads.
  const std::vector<std::pair<size_t, size_t>> tasksAndGrains{
      {1, 1}, {2, 1}, {100, 1}, {101, 50}, {7, 1000}};
  for (auto [tasks, grain] : tasksAndGrains)
    draft.kernel("tally", 32 * tasks, grain);
  Device &device = start();
  for (unsigned kernel = 0; kernel < tasksAndGrains.size(); ++kernel) {
    size_t count = 32 * tasksAndGrains[kernel].first;
    Array in(device, ramp(count, 1)), out(device, Floats(count, -1));
    // Scratch starts as zeros, and lasts from one launch to the next.
    for (float launches : {1.F, 2.F}) {
      device.launch(kernel, {{in.data(), out.data()}});
      EXPECT_EQ(out.read(), ramp(count, launches, launches));
    }
  }
}

TEST_P(DeviceConformance, ReplaysOnTheMemorysPresentContents) {
  draft.kernel("add", 32);
  Device &device = start();
  Array a(device, ramp(32)), b(device, Floats(32)), sum(device, Floats(32, -1));
  for (float first : {10.F, 20.F, 30.F, 40.F}) {
    device.upload(b.data(), Floats(32, first).data(), b.bytes());
    device.replay(
        7, [&] { device.launch(0, {{a.data(), b.data(), sum.data()}}); });
    finish();
    EXPECT_EQ(sum.read(), ramp(32, first));
  }
}

TEST_P(DeviceConformance, MultipliesByTheTransposeAndAddsTheBias) {
  fb::Slice any = draft.scratch(256);
  draft.matmul(2, 3, 2, any, any, any).bias = std::make_unique<fb::Slice>(any);
  Device &device = start();
  const fb::Step &step =
      *program->scheduleOf(0).functions()->Get(1)->steps()->Get(0);
  std::unique_ptr<MatmulPlan> plan = device.plan(*step.action_as_Matmul());
  Array<float> lhs(device, {1, 2, 3, 4}), rhs(device, {5, 6, 7, 8, 9, 10}),
      bias(device, {100, 200, 300}), result(device, Floats(6, -1));
  plan->run({.lhs = lhs.data(),
             .rhs = rhs.data(),
             .bias = bias.data(),
             .result = result.data()});
  EXPECT_THAT(result.read(), ElementsAre(117, 223, 329, 139, 253, 367));
}

TEST_P(DeviceConformance, NamesAKernelThatTheBinaryLacks) {
  draft.kernel("subtract", 32);
  EXPECT_THAT(errorOf([&] { start(); }), HasSubstr("subtract"));
}

INSTANTIATE_TEST_SUITE_P(Device, DeviceConformance,
                         testing::Values("cpu", "sm_89"),
                         [](const auto &info) { return info.param; });

/// A program whose only sound binary is for `isa`.
std::shared_ptr<const Program> withSoundBinary(const std::string &isa) {
  Draft draft;
  draft.kernel("add", 32);
  draft.program.binaries[0]->isa = isa;
  auto &broken =
      draft.program.binaries.emplace_back(std::make_unique<fb::BinaryT>());
  broken->isa = isa == "avx2" ? "avx512" : "avx2";
  broken->code = {1, 2, 3};
  return draft.open();
}

TEST(KernelLibrary, LoadsTheBestBinaryThatTheIsaAllows) {
  auto load = [](const char *sound, Isa isa) {
    return errorOf([&] { KernelLibrary(withSoundBinary(sound)->root(), isa); });
  };
  EXPECT_EQ(load("avx2", Isa::Avx2), "no error");
  EXPECT_EQ(load("avx512", Isa::Avx512), "no error");
  EXPECT_EQ(load("avx512", Isa::Avx512Bf16), "no error");
  EXPECT_THAT(load("avx512", Isa::Avx2),
              HasSubstr("cannot load the program's kernels"));
}

TEST(KernelLibrary, KeepsProgramsApart) {
  auto program = withSoundBinary("avx2");
  KernelLibrary first(program->root(), Isa::Avx2),
      second(program->root(), Isa::Avx2);
  EXPECT_NE(first.kernel(0), second.kernel(0));
}

TEST(KernelLibrary, TheEnvironmentCapsTheIsa) {
  Setting capped("FP8RT_ISA", "avx2");
  EXPECT_EQ(chooseIsa(), Isa::Avx2);
  Setting uncapped("FP8RT_ISA", "avx512bf16");
  EXPECT_EQ(chooseIsa(), detectIsa());
  Setting wrong("FP8RT_ISA", "neon");
  EXPECT_THAT(errorOf(chooseIsa), HasSubstr("FP8RT_ISA is 'neon'"));
}

} // namespace

} // namespace fp8::rt::test
