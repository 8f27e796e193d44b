//===- MatmulTest.cpp - Matmul steps against an f64 oracle ----------------===//

#include "../gemm/Oracle.h"
#include "Fixture.h"

#include <cmath>
#include <cstring>
#include <random>

namespace fp8::rt::test {
namespace {

using enum fb::DType;

enum class Scales { None, One, Rows };

struct Operand {
  fb::DType dtype;
  Scales scales = Scales::None;
};

struct Shape {
  size_t m = 5, n = 32, k = 48, batch = 1;
};

Codes randomCodes(fb::DType dtype, size_t count, std::mt19937 &random) {
  std::uniform_real_distribution<double> values(-2, 2);
  Codes codes(count);
  for (uint32_t &code : codes)
    code = encode(dtype, values(random));
  return codes;
}

Problem makeProblem(Operand lhs, Operand rhs, fb::DType result,
                    bool bias = false, Shape shape = {}) {
  std::mt19937 random(shape.m); // NOLINT(bugprone-random-generator-seed)
  auto makeMatrix = [&](Operand operand, size_t rows) {
    Matrix matrix{
        operand.dtype,
        randomCodes(operand.dtype, shape.batch * rows * shape.k, random)};
    matrix.scalesRows = operand.scales == Scales::Rows;
    if (operand.scales != Scales::None)
      matrix.scales.resize(shape.batch * (matrix.scalesRows ? rows : 1));
    for (float &scale : matrix.scales)
      scale = std::uniform_real_distribution<float>(0.25, 4)(random);
    return matrix;
  };
  return {.m = shape.m,
          .n = shape.n,
          .k = shape.k,
          .batch = shape.batch,
          .lhs = makeMatrix(lhs, shape.m),
          .rhs = makeMatrix(rhs, shape.n),
          .resultType = result,
          .bias = randomCodes(result, bias ? shape.n : 0, random)};
}

std::vector<uint8_t> toBytes(const Codes &codes, fb::DType dtype) {
  size_t width = bytesOf(dtype);
  std::vector<uint8_t> bytes(codes.size() * width);
  for (size_t i = 0; i < codes.size(); ++i)
    std::memcpy(&bytes[i * width], &codes[i], width);
  return bytes;
}

std::unique_ptr<MatmulPlan> plan(Device &device, const fb::MatmulT &matmul) {
  flatbuffers::FlatBufferBuilder builder;
  return device.plan(*flatbuffers::GetTemporaryPointer(
      builder, fb::CreateMatmul(builder, &matmul)));
}

/// Allows an f32 rounding for each term, scale and bias, and then one rounding
/// to the result's type.
void expectClose(const Problem &problem, const std::vector<uint8_t> &result) {
  fb::DType dtype = problem.resultType;
  double rounding = dtype == BF16 ? 0x1p-8 : dtype == F16 ? 0x1p-11 : 0x1p-24;
  std::vector<Exact> expected = multiplyExactly(problem);
  for (size_t i = 0; i < expected.size(); ++i) {
    uint32_t code = 0;
    std::memcpy(&code, &result[i * bytesOf(dtype)], bytesOf(dtype));
    ASSERT_NEAR(decode(dtype, code), expected[i].value,
                (problem.k + 3) * 0x1p-24 * expected[i].magnitude +
                    rounding * std::abs(expected[i].value))
        << "element " << i;
  }
}

/// Runs the step by itself, while it is captured, and from its graph. The
/// scales change in between, so a value frozen into the graph would show.
void check(Problem problem) {
  SCOPED_TRACE(problem.describe());
  auto device = createDevice();
  auto step = plan(*device, problem.toMatmul());
  DeviceArray lhs(*device, toBytes(problem.lhs.codes, problem.lhs.dtype));
  DeviceArray rhs(*device, toBytes(problem.rhs.codes, problem.rhs.dtype));
  DeviceArray lhsScales(*device, problem.lhs.scales);
  DeviceArray rhsScales(*device, problem.rhs.scales);
  DeviceArray bias(*device, toBytes(problem.bias, problem.resultType));
  std::vector<uint8_t> nans(problem.batch * problem.m * problem.n *
                                bytesOf(problem.resultType),
                            0xFF);
  DeviceArray result(*device, nans);

  Counter allocations("allocations"), refusals("refusals");
  for (int call = 0; call < 3; ++call) {
    device->replay(1, [&] {
      step->run({lhs.data(), lhsScales.data(), rhs.data(), rhsScales.data(),
                 bias.data(), result.data()});
    });
    expectClose(problem, result.read());
    result.write(nans);
    for (float &scale : problem.lhs.scales)
      scale *= 0.75F;
    lhsScales.write(problem.lhs.scales);
  }
  EXPECT_EQ(allocations(), 0);
  EXPECT_EQ(refusals(), 0);
}

TEST(Matmul, Fp8WithOneScaleOrNoneOnEveryArchitecture) {
  for (const char *architecture : {"sm_89", "sm_90", "sm_100"}) {
    Setting chip("FP8SIM_ARCH", architecture);
    for (Scales lhs : {Scales::None, Scales::One})
      for (Scales rhs : {Scales::None, Scales::One})
        check(makeProblem({E4M3, lhs}, {E4M3, rhs}, BF16));
  }
}

TEST(Matmul, Fp8PairsResultsAndBias) {
  for (auto [lhs, rhs] : {std::pair(E4M3, E4M3), {E4M3, E5M2}, {E5M2, E4M3}})
    for (Scales scales : {Scales::One, Scales::Rows}) {
      for (fb::DType result : {F32, BF16, F16})
        check(makeProblem({lhs, scales}, {rhs, scales}, result));
      for (fb::DType result : {BF16, F16})
        check(makeProblem({lhs, scales}, {rhs, scales}, result, true));
    }
}

TEST(Matmul, ASingleRowsScaleServesEitherMode) {
  check(makeProblem({E4M3, Scales::Rows}, {E4M3, Scales::One}, F32, false,
                    {.m = 1}));
  check(makeProblem({E4M3, Scales::One}, {E4M3, Scales::Rows}, F32, false,
                    {.m = 1}));
}

TEST(Matmul, PlainTypesWithAnyExtents) {
  for (fb::DType dtype : {F32, BF16, F16})
    for (fb::DType result : {dtype, F32})
      for (bool bias : {false, true})
        for (Shape shape : {Shape{7, 13, 3}, {1, 1, 1}, {3, 5, 67, 4}})
          check(makeProblem({dtype}, {dtype}, result, bias, shape));
}

TEST(Matmul, BatchesAsInAttentionAreOneCall) {
  // Scores and their product with the values, for one query and for several.
  for (fb::DType dtype : {F32, BF16, F16})
    for (fb::DType result : {dtype, F32})
      for (Shape shape : {Shape{1, 17, 9, 6},
                          {1, 9, 17, 6},
                          {21, 7, 5, 3},
                          {7, 5, 1, 9},
                          {3, 1, 5, 2}}) {
        Counter matmuls("matmuls");
        check(makeProblem({dtype}, {dtype}, result, false, shape));
        EXPECT_EQ(matmuls(), 2); // Once directly, and once into the graph.
      }
}

TEST(Matmul, EachProductOfABatchHasItsOwnScales) {
  for (bool bias : {false, true}) {
    check(makeProblem({E4M3, Scales::One}, {E5M2, Scales::One}, BF16, bias,
                      {3, 16, 48, 3}));
    check(makeProblem({E4M3, Scales::Rows}, {E4M3, Scales::Rows}, F16, bias,
                      {4, 16, 48, 3}));
  }
}

TEST(Matmul, ABatchWithoutScalesIsOneCall) {
  Counter matmuls("matmuls");
  check(makeProblem({E4M3}, {E4M3}, BF16, true, {3, 16, 48, 5}));
  EXPECT_EQ(matmuls(), 2); // Once directly, and once into the graph.
}

void expectRefusal(const fb::MatmulT &matmul, const char *reason) {
  auto device = createDevice();
  EXPECT_THAT([&] { plan(*device, matmul); },
              failsWith("cuBLASLt cannot compute the",
                        fmt::format("{}x{}x{}", matmul.m, matmul.n, matmul.k),
                        reason));
}

void expectRefusal(const Problem &problem, const char *reason) {
  expectRefusal(problem.toMatmul(), reason);
}

TEST(Matmul, RefusesTypesThatCublasLtLacks) {
  expectRefusal(makeProblem({E5M2}, {E5M2}, F32), "one operand can be E5M2");
  expectRefusal(makeProblem({E4M3FNUZ}, {E4M3}, F32), "no E4M3FNUZ matmul");
  expectRefusal(makeProblem({BF16}, {E4M3}, F32), "both be fp8");
  expectRefusal(makeProblem({BF16}, {F16}, F32), "have one type");
  expectRefusal(makeProblem({F32}, {F32}, BF16), "the result must be F32 or");
  expectRefusal(makeProblem({E4M3}, {E4M3}, E4M3), "F32, BF16 or F16");
  expectRefusal(makeProblem({E4M3}, {E4M3}, F32, true), "cannot have a bias");
}

TEST(Matmul, RefusesExtentsThatCublasLtLacks) {
  for (Shape shape : {Shape{.n = 24}, {.k = 40}})
    expectRefusal(makeProblem({E4M3}, {E4M3}, F32, false, shape),
                  "multiples of 16");
  expectRefusal(makeProblem({F32}, {F32}, F32, false, {.m = 0}), "empty");
}

TEST(Matmul, RefusesScalesThatCublasLtLacks) {
  Operand rows{E4M3, Scales::Rows}, one{E4M3, Scales::One};
  expectRefusal(makeProblem({BF16, Scales::One}, {BF16}, F32), "only fp8");
  expectRefusal(makeProblem(rows, one, F32), "each row of both");
  expectRefusal(makeProblem({E4M3}, rows, F32), "each row of both");
  expectRefusal(makeProblem(rows, rows, F32, false, {.batch = 2}),
                "m must be a multiple of 4");
  for (const char *architecture : {"sm_89", "sm_100"}) {
    Setting chip("FP8SIM_ARCH", architecture);
    expectRefusal(makeProblem(rows, rows, F32), "row scales need sm_90");
  }

  auto refuseRhs = [&](auto change, const char *reason) {
    fb::MatmulT matmul = makeProblem(one, one, F32).toMatmul();
    change(*matmul.rhs);
    expectRefusal(matmul, reason);
  };
  refuseRhs([](auto &rhs) { rhs.block_depth = 32; }, "not blocks of 32");
  refuseRhs([](auto &rhs) { rhs.block_rows = 16; }, "each row of both");
  refuseRhs([](auto &rhs) { rhs.scale_dtype = E8M0; }, "not E8M0");
  refuseRhs([](auto &rhs) { rhs.packed = true; }, "only on the CPU");
  refuseRhs([](auto &rhs) { rhs.zero_points = std::make_unique<fb::Slice>(); },
            "no zero points");
}

} // namespace
} // namespace fp8::rt::test
