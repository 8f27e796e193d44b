//===- RealCudnnTest.cpp - NVIDIA's cuDNN has engines for our graphs ------===//
//
// Given a description of a GPU, cuDNN matches graphs to engines and compiles
// their kernels without one. Nothing is run.
//
//===----------------------------------------------------------------------===//

#include "cuda/AttentionGraphs.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

namespace fp8::rt::cuda {
namespace {

class RealCudnn : public testing::TestWithParam<int> {
protected:
  RealCudnn() {
    bool isAda = GetParam() == 89;
    std::string json = fmt::format(
        R"({{"deviceVer": {}0, "maxSharedMemoryPerBlockOptin": {},
        "maxThreadsPerSM": {}, "driverVer": 13000, "deviceName": "GPU",
        "maxGridSize": [2147483647, 65535, 65535], "warpSize": 32,
        "maxBlockSize": [1024, 1024, 64], "regsPerBlock": 65536,
        "multiProcessorCount": 132, "maxSharedMemoryPerBlock": 49152,
        "reservedSharedMemoryPerBlock": 1024, "maxRegistersPerSM": 65536,
        "maxCtasPerSM": 24, "maxThreadsPerBlock": 1024, "pciDeviceId": 0,
        "isTccDriver": 0, "supportCoopLaunch": 1, "smClockRateKHz": 1980000,
        "memClockRateKHz": 2619000, "l2CacheSize": 52428800,
        "totalGlobalMem": 85899345920, "cudaDeviceId": 0}})",
        GetParam(), isAda ? 101376 : 232448, isAda ? 1536 : 2048);
    gpu.setAll<char>(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, json)
        .finalize("describe a GPU");
  }

  bool hasEngine(CudnnGraph graph) const {
    return !graph.findEngines(nullptr, &gpu).empty();
  }

  void expectEngines(const AttentionForm &form, const char *name) const {
    EXPECT_TRUE(hasEngine(form.describeForward(false))) << name;
    EXPECT_TRUE(hasEngine(form.describeForward(true))) << name;
    EXPECT_TRUE(hasEngine(form.describeBackward())) << name;
  }

  size_t compileForWorkspace(CudnnGraph graph) const {
    graph.compile(nullptr, "attention", &gpu);
    return graph.workspaceBytes();
  }

private:
  Descriptor gpu{CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR};
};

constexpr auto bf16 = CUDNN_DATA_BFLOAT16, f16 = CUDNN_DATA_HALF;
constexpr AttentionForm llama{1, 8192, 8192, 32, 8, 128, 128, bf16, 0.1F, true};

TEST_P(RealCudnn, TakesWhatTheCompilerLeavesToIt) {
  expectEngines(llama, "Llama");
  expectEngines({2, 37, 41, 6, 6, 16, 24, f16, 0.25F}, "odd");
  expectEngines({2, 41, 17, 6, 1, 8, 8, bf16, 0.25F, true}, "few keys");
  expectEngines({2, 1, 41, 6, 2, 64, 64, bf16, 0.25F}, "one query");
  expectEngines({2, 41, 2, 6, 2, 64, 64, bf16, 0.25F, false, 0, {{2, 1, 1, 2}}},
                "two keys");
  expectEngines({2, 37, 41, 6, 2, 64, 64, bf16, 0.25F, true, 5}, "window");
  expectEngines(
      {2, 37, 41, 6, 2, 64, 64, bf16, 0.25F, true, 5, {{2, 1, 1, 41}}},
      "padding");
  expectEngines(
      {2, 37, 41, 6, 2, 64, 64, f16, 0.25F, false, 0, {{1, 6, 37, 41}}},
      "dense mask");
}

TEST_P(RealCudnn, HasTheLimitsThatTheCompilerKnows) {
  AttentionForm deep{1, 512, 512, 4, 2, 256, 256, bf16, 0.1F, true};
  EXPECT_TRUE(hasEngine(deep.describeForward(false)));
  EXPECT_EQ(hasEngine(deep.describeBackward()), GetParam() == 90);
  AttentionForm odd{1, 512, 512, 4, 2, 12, 12, bf16, 0.1F, true};
  EXPECT_FALSE(hasEngine(odd.describeForward(false)));
  AttentionForm oneKey{2, 41, 1, 6, 2, 8, 8, bf16, 0.1F};
  oneKey.maskShape = {2, 1, 1, 1};
  EXPECT_EQ(hasEngine(oneKey.describeBackward()), GetParam() != 89);
}

TEST_P(RealCudnn, CompilesKernelsThatHoldNoScores) {
  // In 16 bits, the scores would take 4 GiB.
  constexpr size_t mebibyte = 1 << 20;
  EXPECT_LT(compileForWorkspace(llama.describeForward(true)), mebibyte);
  // Each head's share of the key's and the value's gradients, in f32 at most.
  size_t shares = llama.heads * llama.keys * 2 * llama.depth * sizeof(float);
  EXPECT_LT(compileForWorkspace(llama.describeBackward()), shares + mebibyte);
}

INSTANTIATE_TEST_SUITE_P(, RealCudnn, testing::Values(89, 90, 100),
                         testing::PrintToStringParamName());

} // namespace
} // namespace fp8::rt::cuda
