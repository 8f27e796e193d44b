//===- GemmTest.cpp - Every variant of the GEMM against the oracle --------===//

#include "Fixture.h"

#include <future>

namespace fp8::rt::gemm::emulated {
extern const Kernels kernels;
} // namespace fp8::rt::gemm::emulated

namespace fp8::rt::test {
namespace {

TEST_P(GemmTest, MultipliesEveryPairOfTypes) {
  for (fb::DType lhs : operandTypes)
    for (fb::DType rhs : operandTypes)
      for (size_t m : {upTo(6), 6 + upTo(30)})
        for (bool packed : {false, true}) {
          Problem shape{m, upTo(150), upTo(300), upTo(2), {lhs}, {rhs}, packed};
          check(fill(shape, /*exact=*/true));
          check(fill(shape, /*exact=*/false), (shape.k + 2) * 0x1p-24);
        }
}

TEST_P(GemmTest, HandlesEveryEdgeOfATile) {
  for (fb::DType type : {F32, F16, BF16, E4M3})
    for (bool packed : {false, true})
      for (size_t i = 1; i <= 33; ++i) {
        check(fill({i, 35, 7, 1, {type}, {type}, packed}, true));
        check(fill({upTo(8), i, 9, 1, {type}, {type}, packed}, true));
        check(fill({upTo(8), 33, i, 1, {type}, {type}, packed}, true));
      }
}

TEST_P(GemmTest, CrossesBlocksAndStretches) {
  constexpr std::array<size_t, 3> shapes[] = {
      {541, 37, 263}, {13, 541, 521}, {7, 19, 2053}, {1, 1103, 67},
      {1, 131, 4111}, {6, 35, 8209},  {269, 523, 3}};
  for (auto [m, n, k] : shapes)
    for (fb::DType type : {F32, BF16, E4M3})
      for (bool packed : {false, true})
        check(fill({m, n, k, 1, {type}, {type}, packed}, true));
}

TEST_P(GemmTest, DecodesEveryCode) {
  for (fb::DType type : operandTypes) {
    // For f32, the high half runs through its values.
    Matrix all{type};
    for (uint32_t code = 0; code < (bytesOf(type) == 1 ? 256 : 65536); ++code)
      all.codes.push_back(type == F32 ? code << 16 | code : code);

    for (fb::DType other : {F32, E5M2}) {
      if (type == BF16 && other == E5M2 && GetParam().hasDot)
        std::erase_if(all.codes,
                      [](uint32_t code) { return !(code & 0x7F80); });
      size_t count = all.codes.size();
      auto ones = [&](size_t n) {
        return Matrix{other, Codes(n, encode(other, 1))};
      };
      check({count, 1, 1, 1, all, ones(1)});
      check({1, 1, 1, count, all, ones(count)});
      for (size_t m : {1, 7})
        for (bool packed : {false, true})
          check({m, count, 1, 1, ones(m), all, packed});
    }
  }
}

TEST_P(GemmTest, DecodesEveryFp8CodeAtOddDepths) {
  for (fb::DType type : {E4M3, E5M2, E4M3FNUZ, E5M2FNUZ}) {
    Matrix all{type};
    for (uint32_t code = 0; code < 256; ++code)
      all.codes.insert(all.codes.end(), {0x3B, code});
    for (size_t m : {1, 7}) {
      Matrix picker{E4M3};
      for (size_t row = 0; row < m; ++row)
        picker.codes.insert(picker.codes.end(), {0, encode(E4M3, 1)});
      check({m, 256, 2, 1, picker, all, /*packed=*/true});
    }
  }
}

TEST_P(GemmTest, KeepsANanToItsRowOrColumn) {
  constexpr std::pair<fb::DType, uint32_t> nans[] = {
      {E4M3, 0xFF},     {E5M2, 0x7D},   {E4M3FNUZ, 0x80},
      {E5M2FNUZ, 0x80}, {BF16, 0x7F81}, {F32, 0x7FFFFFFF}};
  constexpr size_t n = 41, k = 1101;
  for (auto [type, nan] : nans)
    for (size_t m : {2, 7})
      for (bool packed : {false, true}) {
        Problem problem = fill({m, n, k, 1, {type}, {type}, packed}, true);
        problem.lhs.codes[upTo(k) - 1] = nan;
        for (size_t at : {3 * k, 17 * k + 601, n * k - 1})
          problem.rhs.codes[at] = nan;
        check(problem);
      }
}

TEST_P(GemmTest, RoundsOnceToNearestEven) {
  // Around each tie of the type, up to where it overflows.
  for (fb::DType type : {F16, BF16}) {
    Matrix values{F32};
    for (uint32_t code = 0; std::isfinite(decode(type, code)); ++code) {
      double low = decode(type, code), ulp = low - decode(type, code - 1);
      double high = decode(type, code + 1);
      uint32_t tie =
          encode(F32, std::isinf(high) ? low + ulp / 2 : (low + high) / 2);
      values.codes.insert(values.codes.end(), {tie - 1, tie, tie + 1});
    }
    Matrix signs{F32, {encode(F32, 1), encode(F32, -1)}};
    check({2, values.codes.size(), 1, 1, signs, values, false, type});
  }
}

TEST_P(GemmTest, GivesTheSameBitsOnAnyThreadsPackedOrNot) {
  for (fb::DType type : {F32, E4M3})
    for (auto [m, n] : {std::pair{1U, 701U}, {13, 301}, {73, 11}}) {
      Problem problem = fill({m, n, 601, 1, {type}, {type}}, false);
      problem.resultType = F32;
      problem.bias.clear();
      Codes alone = run(*create(1), problem);
      for (unsigned threads : {2, 3, 7, 16}) {
        problem.packed = !problem.packed;
        EXPECT_EQ(run(*create(threads), problem), alone)
            << problem.describe() << " on " << threads << " threads";
      }
    }
}

TEST_P(GemmTest, RunsBesideOtherInstances) {
  std::vector<std::future<bool>> ranks;
  for (size_t rank = 0; rank < 3; ++rank) {
    Problem problem = fill({31, 211, 307, 1, {E4M3}, {E4M3}, flip()}, false);
    Codes alone = run(*gemm(), problem);
    ranks.push_back(std::async(std::launch::async, [problem, alone] {
      std::unique_ptr<Gemm> own = create(2);
      bool same = true;
      for (int call = 0; call < 20; ++call)
        same &= run(*own, problem) == alone;
      return same;
    }));
  }
  for (std::future<bool> &rank : ranks)
    EXPECT_TRUE(rank.get());
}

INSTANTIATE_TEST_SUITE_P(
    , GemmTest,
    testing::Values(Variant{"Avx2", Isa::Avx2, &gemm::avx2::kernels, false},
                    Variant{"Avx512", Isa::Avx512, &gemm::avx512::kernels,
                            false},
                    Variant{"Avx512Bf16", Isa::Avx512Bf16,
                            &gemm::avx512bf16::kernels, true},
                    Variant{"EmulatedAvx512Bf16", Isa::Avx2,
                            &gemm::emulated::kernels, true}),
    testing::PrintToStringParamName());

} // namespace
} // namespace fp8::rt::test
