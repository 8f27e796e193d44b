//===- BlocksTest.cpp - Integer weights and block scales ------------------===//

#include "Fixture.h"

namespace fp8::rt::test {
namespace {

constexpr std::array integerTypes{I8, U8, I4, U4};
constexpr std::array float8Types{E4M3, E5M2, E4M3FNUZ, E5M2FNUZ};

/// Fast ones, slow ones, some longer than a stretch, and the whole depth.
constexpr auto blockDepths =
    std::to_array<size_t>({32, 64, 128, 16, 8, 24, 96, 1, 7, 20, 512, 600, 0});

/// Beside the sums, each operand's scale and their product may round.
double errorOf(const Problem &problem) { return (problem.k + 4) * 0x1p-24; }

/// A matrix whose scales are all powers of two, and so round nothing.
Matrix scaled(fb::DType dtype, Codes codes, std::vector<float> scales,
              size_t blockDepth, bool pow2Scales) {
  return {.dtype = dtype,
          .codes = std::move(codes),
          .scales = std::move(scales),
          .scalesRows = true,
          .blockDepth = blockDepth,
          .pow2Scales = pow2Scales};
}

TEST_P(GemmTest, MultipliesByIntegers) {
  for (fb::DType rhs : integerTypes)
    for (size_t block : blockDepths)
      for (fb::DType lhs : {F32, F16, BF16, E4M3})
        for (size_t m : {upTo(6), 6 + upTo(10)}) {
          bool packed = rhs == I4 || rhs == U4 || upTo(4) > 1;
          Problem shape{m, upTo(70), upTo(700), upTo(2), {lhs}, {rhs}, packed};
          check(fillBlocks(shape, 0, block, /*exact=*/true));
          check(fillBlocks(shape, 0, block, /*exact=*/false), errorOf(shape));
        }
}

TEST_P(GemmTest, MultipliesBlocksOfFloats) {
  for (size_t lhsBlock : blockDepths)
    for (size_t rhsBlock : {lhsBlock, size_t{0}, size_t{32}, size_t{128}})
      for (size_t m : {upTo(6), 6 + upTo(20)})
        for (bool packed : {false, true}) {
          auto type = [&] {
            return upTo(4) > 1 ? pick(float8Types) : pick(operandTypes);
          };
          Problem shape{m,        upTo(70), upTo(700), upTo(2),
                        {type()}, {type()}, packed};
          check(fillBlocks(shape, lhsBlock, rhsBlock, /*exact=*/true));
          check(fillBlocks(shape, lhsBlock, rhsBlock, /*exact=*/false),
                errorOf(shape));
        }
}

TEST_P(GemmTest, HandlesEveryEdgeOfABlock) {
  for (fb::DType rhs : {U8, I4, E4M3})
    for (size_t i = 1; i <= 33; ++i)
      for (size_t m : {i % 6 + 1, 6 + i}) {
        size_t lhsBlock = rhs == E4M3 ? 32 : 0;
        check(
            fillBlocks({m, i, 39, 1, {E4M3}, {rhs}, true}, lhsBlock, 32, true));
        check(fillBlocks({m, 33, 31 + i, 1, {E4M3}, {rhs}, true}, lhsBlock, 32,
                         true));
      }
}

TEST_P(GemmTest, KeepsItsPlaceAmongBlocksAndStretches) {
  constexpr std::array<size_t, 3> shapes[] = {{277, 37, 263},  {7, 541, 131},
                                              {7, 19, 2053},   {1, 1103, 67},
                                              {1, 131, 16411}, {6, 35, 8209}};
  for (auto [m, n, k] : shapes)
    for (size_t block : {32, 96, 128}) {
      for (fb::DType rhs : {I8, U4})
        check(fillBlocks({m, n, k, 1, {pick(resultTypes)}, {rhs}, true}, 0,
                         block, true));
      for (bool packed : {false, true})
        check(fillBlocks({m, n, k, 1, {E5M2}, {E4M3}, packed}, block, block,
                         true));
    }
}

/// One row of f32 by codes whose rows are all `code`, with no zero points.
Problem rowByCodes(const std::vector<float> &row, fb::DType type, int code) {
  constexpr size_t n = 37;
  Matrix lhs{F32};
  for (float value : row)
    lhs.codes.push_back(encode(F32, value));
  Matrix rhs{type, Codes(n * row.size(), static_cast<uint8_t>(code))};
  return {1, n, row.size(), 1, lhs, rhs, /*packed=*/true};
}

TEST_P(GemmTest, MultipliesOneRowByIntegersToItsDigits) {
  for (fb::DType rhs : integerTypes)
    for (size_t block : {32, 64, 96, 0})
      for (fb::DType lhs : {F32, F16, BF16}) {
        Problem shape{1, upTo(140), 255 + upTo(5000), 1, {lhs}, {rhs}, true};
        check(fillBlocks(shape, 0, block, /*exact=*/true));
        // Far less than a sum of floats may lose.
        check(fillBlocks(shape, 0, block, /*exact=*/false), 0x1p-21);
      }
}

TEST_P(GemmTest, OverflowsNoSumOfDigits) {
  // In turn: the largest integer, the lowest digits, and the highest.
  for (float value : {0x1.FFFFFEp21F, 0x3E7F80p0F, 0x3F7F7Fp0F})
    for (float sign : {1.0F, -1.0F})
      for (auto [type, code] : {std::pair{U4, 15}, {I4, 7}, {I4, -8}})
        check(rowByCodes(std::vector(256, sign * value), type, code), 0x1p-21);
}

TEST_P(GemmTest, OverflowsNoSumOfWideDigits) {
  // In turn: the largest integer, the lowest low digit, and the highest.
  for (float value : {0x1.FFFFFEp29F, 0x3FFF8000p0F, 0x3FFF7FC0p0F})
    for (float sign : {1.0F, -1.0F}) {
      for (int code : {127, -128})
        check(rowByCodes(std::vector(1024, sign * value), I8, code), 0x1p-21);
      // Zero points as far from their codes as can be.
      for (auto [type, code] :
           {std::pair{U8, 255}, {U8, 0}, {I8, 127}, {I8, -128}}) {
        Problem problem =
            rowByCodes(std::vector(256, sign * value), type, code);
        problem.rhs.scales = {1};
        problem.rhs.zeroPoints = {static_cast<uint8_t>(~code)};
        check(problem, 0x1p-21);
      }
    }
}

TEST_P(GemmTest, KeepsSmallValuesBesideALargeOne) {
  // The large value meets a code of 0, and the rest are its last digit's unit.
  for (auto [type, small] :
       {std::pair{I8, 0x1p-29F}, {U8, 0x1p-29F}, {U4, 0x1p-21F}}) {
    std::vector row(300, small);
    row[5] = 1;
    Problem problem = rowByCodes(row, type, 3);
    for (size_t column = 0; column < problem.n; ++column)
      problem.rhs.codes[column * problem.k + 5] = 0;
    check(problem);
  }
}

TEST_P(GemmTest, TakesOneRowFromBothEndsOfTheRange) {
  for (fb::DType rhs : integerTypes)
    for (float value : {0.0F, 0x1p-149F, 0x1p-120F, 0x1p120F, INFINITY, NAN}) {
      std::vector<float> row(300);
      row[299] = value;
      check(rowByCodes(row, rhs, 3));
    }
}

TEST_P(GemmTest, DecodesEveryIntegerAtEveryPlace) {
  // Each row has one code at all places of a bundle, which lhs picks from.
  constexpr size_t k = 8;
  for (fb::DType type : integerTypes) {
    Matrix all{.dtype = type, .scalesRows = true};
    int count = type == I4 || type == U4 ? 16 : 256;
    int lowest = type == I4 || type == I8 ? -count / 2 : 0;
    for (int code = lowest; code < lowest + count; ++code)
      for (int zero : {lowest, 1, lowest + count - 1}) {
        all.codes.insert(all.codes.end(), k, static_cast<uint8_t>(code));
        all.zeroPoints.push_back(static_cast<uint8_t>(zero));
        all.scales.push_back(1);
      }
    for (fb::DType other : {F32, BF16})
      for (size_t m : {1, 7})
        for (size_t place = 0; place < k; ++place) {
          Matrix picker{other, Codes(m * k)};
          picker.codes[place] = encode(other, 1);
          check({m, all.scales.size(), k, 1, picker, all, /*packed=*/true});
        }
  }
}

TEST_P(GemmTest, KeepsANanInABlockToItsRowOrColumn) {
  constexpr size_t n = 41, k = 301;
  for (fb::DType rhs : {E4M3, I8, U4})
    for (size_t block : {32, 128, 5})
      for (size_t m : {3, 13})
        for (bool pow2Scales : {false, true}) {
          bool packed = rhs != E4M3 || flip();
          Problem problem = fill({m, n, k, 1, {E4M3}, {rhs}, packed}, true);
          for (auto [matrix, rows] :
               {std::pair{&problem.lhs, m}, {&problem.rhs, n}}) {
            std::vector<float> scales(rows * (k / block + 1), 2);
            scales[1] = scales.back() = NAN;
            *matrix =
                scaled(matrix->dtype, matrix->codes, scales, block, pow2Scales);
          }
          if (rhs == E4M3)
            problem.rhs.codes[17 * k + 200] = 0x7F;
          check(problem);
        }
}

TEST_P(GemmTest, TakesScalesFromBothEndsOfTheRange) {
  // The two scales of each block undo each other.
  constexpr size_t n = 5, k = 64;
  auto alternate = [](size_t rows, float even, float odd) {
    std::vector<float> scales;
    for (size_t row = 0; row < rows; ++row)
      scales.insert(scales.end(), {even, odd});
    return scales;
  };
  for (size_t m : {1, 7})
    for (bool pow2Scales : {false, true})
      check({m, n, k, 1,
             scaled(E4M3, randomCodes(E4M3, m * k, true),
                    alternate(m, 0x1p-122F, 0x1p116F), 32, pow2Scales),
             scaled(E4M3, randomCodes(E4M3, n * k, true),
                    alternate(n, 0x1p122F, 0x1p-116F), 32, pow2Scales),
             /*packed=*/true});
}

TEST_P(GemmTest, GivesTheSameBitsForBlocksOnAnyThreadsPackedOrNot) {
  for (fb::DType rhs : {U8, E4M3})
    for (size_t block : {32, 512})
      for (auto [m, n] : {std::pair{1U, 301U}, {13, 101}}) {
        Problem problem =
            fillBlocks({m, n, 901, 1, {E4M3}, {rhs}}, block, block, false);
        problem.resultType = F32;
        problem.bias.clear();
        Codes alone = run(*create(1), problem);
        for (unsigned threads : {2, 3, 7}) {
          problem.packed = !problem.packed;
          problem.rhs.inPanels = problem.packed && problem.rhs.scalesRows;
          EXPECT_EQ(run(*create(threads), problem), alone)
              << problem.describe() << " on " << threads << " threads";
        }
      }
}

TEST_P(GemmTest, RoundsOneRowAlikeOnAnyThreadsPackedOrNot) {
  Problem problem = fill({1, 301, 1801, 1, {F32}, {I8}}, false);
  problem.resultType = F32;
  problem.bias.clear();
  Codes alone = run(*create(1), problem);
  for (unsigned threads : {2, 3, 7}) {
    problem.packed = !problem.packed;
    EXPECT_EQ(run(*create(threads), problem), alone) << threads << " threads";
  }
}

} // namespace
} // namespace fp8::rt::test
