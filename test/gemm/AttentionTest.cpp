//===- AttentionTest.cpp - Every variant of attention against the oracle --===//

#include "AttentionOracle.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace fp8::rt::attention::emulated {
extern const Kernels kernels;
} // namespace fp8::rt::attention::emulated

namespace fp8::rt::test {
namespace {

using enum fb::DType;
using Case = AttentionProblem;
constexpr std::array floatTypes{F32, F16, BF16};
/// In each of those types, and whatever its width.
constexpr uint32_t nanCode = 0x7FFF7FFF;

struct Build {
  const char *name;
  Isa needs;
  const attention::Kernels *kernels;
};

void PrintTo(const Build &build, std::ostream *out) { // NOLINT
  *out << build.name;
}

class AttentionTest : public testing::TestWithParam<Build> {
protected:
  void SetUp() override {
    if (detectIsa() < GetParam().needs)
      GTEST_SKIP() << "this CPU lacks the instructions";
  }

  size_t upTo(size_t max) { return 1 + random() % max; }
  bool flip() { return random() % 2 == 0; }

  Codes randomCodes(fb::DType dtype, size_t count) {
    std::normal_distribution<double> normal;
    Codes codes(count);
    for (uint32_t &code : codes)
      code = encode(dtype, normal(random));
    return codes;
  }

  Case fill(Case p) {
    size_t keyRows = p.batch * p.keys * p.keyHeads;
    p.query = randomCodes(p.dtype, p.batch * p.queries * p.heads * p.depth);
    p.key = randomCodes(p.dtype, keyRows * p.depth);
    p.value = randomCodes(p.dtype, keyRows * p.valueDepth);
    return p;
  }

  Case withGradient(Case p) {
    p.resultGradient =
        randomCodes(p.dtype, p.batch * p.queries * p.heads * p.valueDepth);
    return p;
  }

  /// Hides about half of the keys, and broadcasts at random.
  void addMask(Case &p, fb::DType dtype) {
    p.maskType = dtype;
    p.maskShape = {flip() ? p.batch : 1, flip() ? p.heads : 1,
                   flip() ? p.queries : 1, p.keys};
    size_t count = p.maskShape[0] * p.maskShape[1] * p.maskShape[2] * p.keys;
    p.mask = dtype == Bool ? Codes(count, 1) : randomCodes(dtype, count);
    for (uint32_t &code : p.mask)
      if (flip())
        code = dtype == Bool ? 0 : encode(dtype, -1e300);
  }

  Case randomCase(size_t maxQueries, size_t maxKeys) {
    Case p{.batch = upTo(2),
           .queries = upTo(maxQueries),
           .keys = upTo(maxKeys),
           .keyHeads = upTo(2),
           .depth = upTo(40),
           .valueDepth = upTo(40),
           .dtype = floatTypes[random() % 3],
           .causal = upTo(3) > 1};
    p.heads = p.keyHeads * upTo(3);
    if (p.causal && flip())
      p.window = upTo(p.keys);
    if (p.causal && flip())
      p.position = int64_t(upTo(p.keys + 8)) - 4;
    if (flip())
      addMask(p, flip() ? Bool : floatTypes[random() % 3]);
    return fill(p);
  }

  static void spoilKey(Case &p, size_t key) {
    std::fill_n(&p.key[key * p.keyHeads * p.depth], p.keyHeads * p.depth,
                nanCode);
    std::fill_n(&p.value[key * p.keyHeads * p.valueDepth],
                p.keyHeads * p.valueDepth, nanCode);
  }

  /// Checks the result or, given its gradient, the other gradients. Returns how
  /// many elements are NaN.
  size_t check(const Case &p, double relativeError = 4e-6) {
    bool isGradient = !p.resultGradient.empty();
    Codes codes = isGradient ? runGradient(shared, p) : run(shared, p);
    std::vector<Exact> expected =
        isGradient ? differentiateExactly(p) : attendExactly(p);
    size_t nans = 0;
    for (size_t i = 0; i < codes.size() && !HasFailure(); ++i) {
      double actual = decode(p.dtype, codes[i]);
      nans += std::isnan(actual);
      EXPECT_TRUE(roundsFrom(expected[i], relativeError, p.dtype, actual))
          << p.describe() << ": element " << i << " is " << actual << ", not "
          << expected[i].value;
    }
    return nans;
  }

  /// One for the whole test, so that each problem inherits dirty scratch.
  Attention shared{*GetParam().kernels, 2};

private:
  std::mt19937 random{8}; // NOLINT(bugprone-random-generator-seed)
};

TEST_P(AttentionTest, RandomShapesMasksAndTypes) {
  for (int round = 0; round < 150; ++round)
    check(randomCase(14, 40));
  for (int round = 0; round < 40; ++round)
    check(randomCase(2, 1200));
  for (int round = 0; round < 12; ++round)
    check(randomCase(150, 300));
}

TEST_P(AttentionTest, ShapesOfModels) {
  check(fill({1, 140, 140, 9, 3, 64, 64, F32, 0.125F, true}));
  check(fill({2, 1, 700, 8, 2, 128, 128, BF16, 0.09F, true, 0, 650}));
  check(fill({1, 3, 20, 2, 1, 577, 513, F16, 0.04F}));
}

TEST_P(AttentionTest, APositionMayHoldAnything) {
  for (int64_t position : {INT64_MIN, int64_t(-3), int64_t(19), INT64_MAX})
    for (uint64_t window : {uint64_t(0), uint64_t(4), UINT64_MAX})
      check(fill({.queries = 7,
                  .keys = 20,
                  .causal = true,
                  .window = window,
                  .position = position}));
}

TEST_P(AttentionTest, ScoresFarApartNeitherOverflowNorVanish) {
  // A score's own rounding, 2^-24 of some hundreds, is its weight's error.
  for (float scale : {30.0F, -30.0F})
    check(fill({.queries = 20, .keys = 400, .scale = scale}), 2e-4);
}

TEST_P(AttentionTest, TheLowestFloatIsAddedAndDoesNotHide) {
  Case p = fill({.keys = 200, .scale = 0, .maskType = F32});
  p.maskShape = {1, 1, 1, p.keys};
  p.mask.assign(p.keys, encode(F32, std::numeric_limits<float>::lowest()));
  check(p);
}

TEST_P(AttentionTest, ACacheIsNotReadOutsideTheWindow) {
  for (size_t queries : {1, 30}) {
    Case p = fill({1, queries, 900, 4, 2, 16, 16, BF16, 0.25F, true, 500, 700});
    for (size_t key = 0; key < p.keys; ++key)
      if (key <= 200 || key >= 700 + queries)
        spoilKey(p, key);
    EXPECT_EQ(check(p), 0U);
  }
}

TEST_P(AttentionTest, NanReachesExactlyTheQueriesThatSeeIt) {
  Case causal = fill({.queries = 40, .keys = 40, .causal = true, .window = 9});
  spoilKey(causal, 15);
  EXPECT_EQ(check(causal), 9 * causal.valueDepth);

  for (int round = 0; round < 120; ++round) {
    Case p = round % 2 ? randomCase(20, 150) : randomCase(2, 700);
    std::array parts{&p.query, &p.key, &p.value, &p.mask};
    Codes &part = *parts[upTo(p.mask.empty() ? 3 : 4) - 1];
    part[upTo(part.size()) - 1] = nanCode;
    check(p);
  }
}

TEST_P(AttentionTest, ThreadsChangeNoBit) {
  for (int round = 0; round < 16; ++round) {
    Case p = round % 2 ? randomCase(200, 300) : randomCase(2, 1500);
    Codes expected = run(shared, p);
    for (unsigned threads : {1, 5}) {
      Attention other(*GetParam().kernels, threads);
      ASSERT_EQ(run(other, p), expected) << p.describe();
    }
  }
}

TEST_P(AttentionTest, GradientsOfRandomShapesMasksAndTypes) {
  for (int round = 0; round < 120; ++round)
    check(withGradient(randomCase(14, 40)));
  for (int round = 0; round < 10; ++round)
    check(withGradient(randomCase(2, 700)));
  for (int round = 0; round < 10; ++round)
    check(withGradient(randomCase(150, 300)));
}

TEST_P(AttentionTest, GradientsOfShapesOfModels) {
  // Two parts for each group, and groups in two waves.
  check(withGradient(fill({1, 260, 260, 9, 3, 16, 16, F32, 0.25F, true})));
  check(withGradient(fill({1, 300, 300, 4, 1, 8, 8, BF16, 0.25F, true, 70})));
  check(withGradient(fill({1, 3, 20, 2, 1, 577, 513, F16, 0.04F})));
  for (int64_t position : {INT64_MIN, int64_t(-3), int64_t(22), INT64_MAX})
    for (uint64_t window : {uint64_t(0), uint64_t(4), UINT64_MAX})
      check(withGradient(
          fill({1, 7, 20, 1, 1, 8, 8, F32, 0.25F, true, window, position})));
}

TEST_P(AttentionTest, ANanInTheGradientIsPassedOnAndLeavesNoTrace) {
  Case p = withGradient(fill({.queries = 30, .keys = 150})), spoiled = p;
  spoiled.resultGradient[0] = nanCode;
  // One query, every key, and one element of every value.
  EXPECT_EQ(check(spoiled), p.depth + p.keys * p.depth + p.keys);
  EXPECT_EQ(check(p), 0U);
}

TEST_P(AttentionTest, ThreadsChangeNoBitOfAGradient) {
  for (int round = 0; round < 8; ++round) {
    Case p = withGradient(randomCase(900, 200));
    Codes expected = runGradient(shared, p);
    for (unsigned threads : {1, 5}) {
      Attention other(*GetParam().kernels, threads);
      ASSERT_EQ(runGradient(other, p), expected) << p.describe();
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    , AttentionTest,
    testing::Values(Build{"Avx2", Isa::Avx2, &attention::avx2::kernels},
                    Build{"Avx512", Isa::Avx512, &attention::avx512::kernels},
                    Build{"Emulated", Isa::Avx2,
                          &attention::emulated::kernels}),
    testing::PrintToStringParamName());

} // namespace
} // namespace fp8::rt::test
