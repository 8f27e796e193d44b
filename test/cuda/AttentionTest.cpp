//===- AttentionTest.cpp - Attention steps through cuDNN ------------------===//
//
// test/e2e/test_attention_gradients.py checks their numbers against PyTorch.
//
//===----------------------------------------------------------------------===//

#include "Fixture.h"
#include "cuda/AttentionGraphs.h"
#include "cuda/Context.h"

namespace fp8::rt::test {
namespace {

using testing::Each;
using Halves = DeviceArray<uint16_t>;
constexpr uint16_t one = 0x3F80, two = 0x4000;

fb::AttentionT describe(uint64_t tokens, uint64_t depth = 8) {
  fb::AttentionT step;
  step.batch = step.key_heads = 1;
  step.heads = 2;
  step.queries = step.keys = tokens;
  step.depth = step.value_depth = depth;
  step.dtype = fb::DType::BF16;
  step.scale = 1;
  return step;
}

std::unique_ptr<AttentionPlan> plan(Device &device, const fb::AttentionT &step,
                                    bool isGradient) {
  flatbuffers::FlatBufferBuilder builder;
  auto attention = fb::CreateAttention(builder, &step);
  if (!isGradient)
    return device.plan(*flatbuffers::GetTemporaryPointer(builder, attention));
  return device.plan(*flatbuffers::GetTemporaryPointer(
      builder, fb::CreateAttentionGradient(builder, attention)));
}

/// With equal scores, a result is the mean of the values. Each value's gradient
/// is then that of a result, for each of the two heads.
TEST(Attention, IsReplayedAfterALargerPlanHasTakenAnotherWorkspace) {
  auto device = createDevice();
  auto forward = plan(*device, describe(4), false),
       backward = plan(*device, describe(4), true);
  std::vector<uint16_t> ofKeys(4UL * 8), ofQueries(2UL * 4 * 8);
  Halves query(*device, ofQueries), result(*device, ofQueries),
      queryGradient(*device, ofQueries);
  Halves key(*device, ofKeys), keyGradient(*device, ofKeys),
      valueGradient(*device, ofKeys);
  Halves value(*device, std::vector(ofKeys.size(), two)),
      given(*device, std::vector(ofQueries.size(), one));

  std::unique_ptr<AttentionPlan> larger;
  Counter launches("graph_launches"), refusals("refusals");
  for (int call = 0; call < 3; ++call) {
    result.write(ofQueries);
    valueGradient.write(ofKeys);
    Counter allocations("allocations");
    device->replay(1, [&] {
      forward->run({query.data(), key.data(), value.data(), nullptr, nullptr,
                    result.data()});
      backward->run({query.data(), key.data(), value.data(), nullptr, nullptr,
                     nullptr, nullptr, given.data(), queryGradient.data(),
                     keyGradient.data(), valueGradient.data()});
    });
    EXPECT_THAT(result.read(), Each(two));
    EXPECT_THAT(valueGradient.read(), Each(two));
    EXPECT_EQ(allocations(), 0);
    if (call == 1)
      larger = plan(*device, describe(64), true);
  }
  EXPECT_EQ(launches(), 2);
  EXPECT_EQ(refusals(), 0);
}

TEST(Attention, LayersShareAWorkspaceThatIsLinearInTheSequence) {
  // The scores of one head would take 512 MiB.
  Setting memory("FP8SIM_MEMORY_MIB", "4");
  auto device = createDevice();
  Counter allocations("allocations"), frees("frees");
  std::vector<std::unique_ptr<AttentionPlan>> plans;
  for (bool isGradient : {false, false, true, true, false})
    plans.push_back(plan(*device, describe(16384), isGradient));
  EXPECT_EQ(allocations(), 2);
  plans.clear();
  EXPECT_EQ(frees(), 2);
}

TEST(Attention, ARefusalSaysHowToDoWithoutCudnn) {
  EXPECT_THAT([] { plan(*createDevice(), describe(4, 12), false); },
              failsWith("cuDNN cannot", "depth of 12", "--plain-attention"));
  Setting chip("FP8SIM_ARCH", "sm_89");
  EXPECT_NE(plan(*createDevice(), describe(4, 256), false), nullptr);
  EXPECT_THAT([] { plan(*createDevice(), describe(4, 256), true); },
              failsWith("NOT_SUPPORTED", "up to 128"));
}

TEST(Attention, TheStandInRefusesWhatIsNotAttention) {
  using cuda::CudnnGraph;
  cuda::Context context({});
  cuda::Gpu::Scope scope(context.gpu);
  cudnnHandle_t created = nullptr;
  cuda::check(cuda::cudnn().create(&created), "start");
  auto handle = context.gpu.own(created, cuda::cudnn().destroy);

  auto square = CudnnGraph::Layout::rowMajor({1, 1, 8, 8}, CUDNN_DATA_HALF);
  CudnnGraph graph;
  graph.multiply(graph.argument(0, square), graph.argument(1, square),
                 graph.argument(2, square));
  EXPECT_THAT([&] { graph.compile(handle.get(), "a product"); },
              failsWith("no engine runs: matmul"));

  graph = cuda::AttentionForm{1, 8, 8, 1, 1, 8, 8, CUDNN_DATA_HALF, 1}
              .describeForward(false);
  graph.compile(handle.get(), "attention");
  Buffer memory = context.gpu.allocate(1 << 16);
  auto runWithResultAt = [&](size_t offset) {
    std::byte *at = memory.get();
    graph.run(handle.get(),
              std::array<const void *, 5>{at, at, at, nullptr, at + offset},
              at + 1024);
  };
  EXPECT_THAT([&] { runWithResultAt(64); }, failsWith("overlaps"));
  EXPECT_THAT([&] { runWithResultAt(1024); }, failsWith("overlaps"));
  EXPECT_THAT([&] { runWithResultAt(264); }, failsWith("not aligned"));
}

} // namespace
} // namespace fp8::rt::test
