//===- Fixture.h - Random products for one variant of the GEMM --*- C++ -*-===//

#ifndef FP8_TEST_GEMM_FIXTURE_H
#define FP8_TEST_GEMM_FIXTURE_H

#include "Oracle.h"
#include "cpu/gemm/Blocked.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace fp8::rt::test {

using enum fb::DType;
constexpr std::array operandTypes{F32,  F16,      BF16,    E4M3,
                                  E5M2, E4M3FNUZ, E5M2FNUZ};
constexpr std::array resultTypes{F32, F16, BF16};

struct Variant {
  const char *name;
  Isa needs;
  const gemm::Kernels *kernels;
  bool hasDot;
};

inline void PrintTo(const Variant &variant, std::ostream *out) { // NOLINT
  *out << variant.name;
}

class GemmTest : public testing::TestWithParam<Variant> {
protected:
  void SetUp() override {
    if (detectIsa() < GetParam().needs)
      GTEST_SKIP() << "this CPU lacks the instructions";
  }

  static std::unique_ptr<Gemm> create(unsigned threads) {
    return gemm::createBlockedGemm(*GetParam().kernels, threads);
  }

  size_t upTo(size_t max) { return 1 + random() % max; }
  bool flip() { return random() % 2 == 0; }
  fb::DType pick(std::span<const fb::DType> types) {
    return types[random() % types.size()];
  }

  /// With `exact`, numbers have so few bits that no sum of them rounds in f32.
  Codes randomCodes(fb::DType dtype, size_t count, bool exact) {
    std::normal_distribution<double> normal(0, 2);
    Codes codes(count);
    for (uint32_t &code : codes)
      code = isInteger(dtype) ? randomInteger(dtype)
                              : encode(dtype, exact ? std::round(normal(random))
                                                    : normal(random));
    return codes;
  }

  uint8_t randomInteger(fb::DType dtype) {
    if (dtype == I4 || dtype == U4)
      return random() % 16 - (dtype == I4 ? 8 : 0);
    return random();
  }

  Matrix randomMatrix(fb::DType dtype, size_t batch, size_t rows, size_t depth,
                      bool exact) {
    Matrix matrix{dtype, randomCodes(dtype, batch * rows * depth, exact)};
    if (upTo(3) == 1)
      return matrix;
    matrix.scalesRows = flip();
    matrix.scales.resize(matrix.scalesRows ? batch * rows : batch);
    for (float &scale : matrix.scales)
      scale = exact ? 1 << upTo(3) : upTo(999) / 1e3F;
    return matrix;
  }

  /// Keeps the shape, operand types and packing, and draws the rest.
  Problem fill(Problem p, bool exact) {
    p.lhs = randomMatrix(p.lhs.dtype, p.batch, p.m, p.k, exact);
    p.rhs = randomMatrix(p.rhs.dtype, p.batch, p.n, p.k, exact);
    p.resultType = pick(resultTypes);
    p.bias = randomCodes(p.resultType, flip() ? p.n : 0, exact);
    return p;
  }

  /// Replaces the matrix's scales with some for blocks of `blockDepth`.
  void drawBlocks(Matrix &matrix, size_t batch, size_t rows, size_t depth,
                  size_t blockDepth, bool exact) {
    matrix.scalesRows = upTo(5) > 1;
    matrix.blockDepth = blockDepth;
    matrix.pow2Scales = flip();
    matrix.scales.resize(batch * (matrix.scalesRows ? rows : 1) *
                         matrix.countBlocks(depth));
    for (float &scale : matrix.scales)
      if (matrix.pow2Scales)
        scale = exact ? upTo(2) : std::ldexp(1.0F, -static_cast<int>(upTo(9)));
      else
        scale = exact ? upTo(3) : upTo(999) / 1e3F;
    if (isInteger(matrix.dtype) && flip())
      matrix.zeroPoints =
          randomCodes(matrix.dtype, matrix.scales.size(), exact);
  }

  /// Like fill, with scales that change along the depth.
  Problem fillBlocks(const Problem &shape, size_t lhsBlock, size_t rhsBlock,
                     bool exact) {
    Problem p = fill(shape, exact);
    if (lhsBlock)
      drawBlocks(p.lhs, p.batch, p.m, p.k, lhsBlock, exact);
    drawBlocks(p.rhs, p.batch, p.n, p.k, rhsBlock, exact);
    p.rhs.inPanels = p.packed && p.rhs.scalesRows && upTo(4) > 1;
    return p;
  }

  /// The result must round from within `relativeError` of the terms' sum.
  void check(const Problem &problem, double relativeError = 0) {
    Codes codes = run(*gemm(), problem);
    std::vector<Exact> expected = multiplyExactly(problem);
    for (size_t i = 0; i < codes.size(); ++i) {
      double actual = decode(problem.resultType, codes[i]);
      ASSERT_TRUE(
          roundsFrom(expected[i], relativeError, problem.resultType, actual))
          << problem.describe() << ": element " << i << " is " << actual
          << ", not " << expected[i].value;
    }
  }

  /// One for the whole test, so that each product inherits dirty scratch.
  Gemm *gemm() {
    if (!shared)
      shared = create(2);
    return shared.get();
  }

private:
  std::mt19937 random{8}; // NOLINT(bugprone-random-generator-seed)
  std::unique_ptr<Gemm> shared;
};

} // namespace fp8::rt::test

#endif // FP8_TEST_GEMM_FIXTURE_H
