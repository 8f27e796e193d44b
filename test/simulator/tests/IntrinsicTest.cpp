//===- IntrinsicTest.cpp - Conversions, shuffles and math -----------------===//
//
// Conversions are judged by the host code in NVIDIA's headers, and math by the
// C library in long double.
//
//===----------------------------------------------------------------------===//

#include "Fixture.h"

#include <cuda_fp8.h>

#include <bit>
#include <cmath>

using namespace fp8::sim;

namespace {

/// Runs a kernel of intrinsics.ll, which gives N results for each input.
template <typename Result, size_t N, typename Input>
std::vector<std::array<Result, N>> apply(const char *kernel,
                                         const std::vector<Input> &inputs) {
  Gpu gpu;
  CUdeviceptr out = allocate(inputs.size() * N * sizeof(Result));
  EXPECT_OK(launch(loadKernel("intrinsics", kernel), inputs.size() / 64, 64,
                   gpu.stream, upload(inputs), out));
  return download<std::array<Result, N>>(out, inputs.size());
}

TEST(Intrinsics, NarrowAsNvidiaDoes) {
  // Every sign, exponent and leading mantissa bits, on and around the ties.
  std::vector<float> inputs;
  for (uint32_t high = 0; high < 0x10000; ++high)
    for (uint32_t low : {0, 1, 0x1000, 0x3000, 0x8000, 0x8001, 0xffff})
      inputs.push_back(std::bit_cast<float>(high << 16 | low));
  auto results = apply<uint16_t, 4>("narrow", inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    float2 pair{inputs[i], 1};
    std::array<uint16_t, 4> expected = {
        __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3),
        __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E5M2),
        __nv_bfloat16_raw(__float2bfloat16_rn(inputs[i])).x,
        __half_raw(__float2half_rn(inputs[i])).x};
    ASSERT_EQ(results[i], expected) << std::hexfloat << inputs[i];
  }
}

TEST(Intrinsics, WidenAsNvidiaDoes) {
  auto inputs = sequence<uint16_t>(0x10000);
  auto results = apply<uint16_t, 4>("widen", inputs);
  for (uint16_t codes : inputs) {
    __half2_raw a = __nv_cvt_fp8x2_to_halfraw2(codes, __NV_E4M3);
    __half2_raw b = __nv_cvt_fp8x2_to_halfraw2(codes, __NV_E5M2);
    ASSERT_EQ(results[codes], (std::array{a.x, a.y, b.x, b.y})) << codes;
  }
}

TEST(Intrinsics, MoveValuesBetweenLanes) {
  auto results = apply<uint32_t, 6>("lanes", sequence<uint32_t>(128));
  for (uint32_t i = 0; i < 128; ++i) {
    std::array<uint32_t, 6> expected = {
        i ^ 5,  i % 32 < 29 ? i + 3 : i, i % 32 >= 2 ? i - 2 : i, i / 8 * 8 + 1,
        i | 31, 0xff805000 | i};
    EXPECT_EQ(results[i], expected) << i;
  }
}

TEST(Intrinsics, RoundAsTheirNamesSay) {
  auto results = apply<float, 3>("roots", sequence<float>(64, -1));
  EXPECT_THAT(results[1 + 4], testing::Each(2));
  // The root of 5 lies between these, nearer the upper; that of 2, the lower.
  EXPECT_THAT(results[1 + 5],
              testing::ElementsAre(0x1.1e3778p1, 0x1.1e377ap1, 0x1.1e377ap1));
  EXPECT_THAT(results[1 + 2],
              testing::ElementsAre(0x1.6a09e6p0, 0x1.6a09e6p0, 0x1.6a09e8p0));
  for (float nan : results[0])
    EXPECT_EQ(std::bit_cast<uint32_t>(nan), 0x7fffffff);
}

/// CUDA's manual bounds the error of each of these functions by 4 ulp or less.
template <typename T>
void expectAccurateMath(const char *kernel) {
  // The largest reach the long reduction of the arguments of sin and cos.
  std::vector<T> inputs(1024);
  for (size_t i = 0; i < inputs.size(); ++i)
    inputs[i] = std::exp2(i / 15.0 - 12);
  auto results = apply<T, 8>(kernel, inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    long double x = inputs[i];
    long double exact[] = {expl(x), logl(x), tanhl(x),     erfl(x),
                           sinl(x), cosl(x), 1 / sqrtl(x), powl(x, 1.5)};
    for (int function = 0; function < 8; ++function) {
      T expected = exact[function], actual = results[i][function];
      T ulp = std::nextafter(std::abs(expected), INFINITY) - std::abs(expected);
      ASSERT_TRUE(actual == expected || std::abs(actual - expected) <= 4 * ulp)
          << "function " << function << " of " << x << " gave " << actual;
    }
  }
}

TEST(Intrinsics, RunLibdeviceInF32) { expectAccurateMath<float>("mathF32"); }

TEST(Intrinsics, RunLibdeviceInF64) { expectAccurateMath<double>("mathF64"); }

} // namespace
