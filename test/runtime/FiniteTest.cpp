//===- FiniteTest.cpp - Stopping at NaN and infinities --------------------===//

#include "support/Finite.h"
#include "Execution.h"

#include <cmath>

namespace fp8::rt::test {
namespace {

using enum fb::Role;

constexpr float huge = 3e38F;

/// Ones, but for the last.
Floats endingWith(float value) {
  Floats values(32, 1);
  values.back() = value;
  return values;
}

class FiniteChecks : public testing::TestWithParam<const char *> {
protected:
  /// y = (x + 2 w) . v, with 2 w prepared.
  FiniteChecks() {
    draft.current = draft.prepare;
    draft.add(w, w, twice);
    draft.label("doubling");
    draft.current = draft.main;
    draft.add(x, twice, sum);
    draft.label("residual");
  }

  void addHead() {
    draft.matmul(1, 1, 32, sum, v, y);
    draft.label("head");
  }

  /// The arguments end x, w and v. Returns the error.
  std::string check(float lastX, float lastW = 1, float lastV = 1) {
    return errorOf([&] {
      fp8rt::SessionOptions options;
      options.check_finite = 1;
      fp8rt::Session session(draft.openThroughApi(), options);
      session.load(Values()
                       .with("w", {32}, endingWith(lastW))
                       .with("v", {32}, endingWith(lastV)));
      // What an output held before says nothing, and hides nothing.
      Held input({}, {32}, endingWith(lastX)), output({}, {1}, {NAN});
      call(session, {input}, {output});
      result = output.read()[0];
    });
  }

  Draft draft{GetParam()};
  fb::Slice x = draft.tensor("x", Input, {32}),
            w = draft.tensor("w", Weight, {32}),
            v = draft.tensor("v", Weight, {32}),
            y = draft.tensor("y", Output, {1}), twice = draft.prepared(128),
            sum = draft.scratch(128);
  float result = 0;
};

TEST_P(FiniteChecks, NameTheFirstSource) {
  addHead();
  EXPECT_EQ(check(1), "no error");
  EXPECT_EQ(result, 96);
  EXPECT_EQ(check(NAN), "non-finite value: input 'x' holds NaN");
  EXPECT_EQ(check(1, INFINITY), "non-finite value: weight 'w' holds +inf");
  EXPECT_EQ(check(1, 1, NAN), "non-finite value: weight 'v' holds NaN");
  EXPECT_EQ(check(1, huge),
            "non-finite value: doubling (launch add) gives +inf");
  EXPECT_EQ(check(huge, huge / 2),
            "non-finite value: residual (launch add) gives +inf");
  EXPECT_EQ(check(huge, 1, -2), "non-finite value: head (matmul f32[1, 32] x "
                                "f32[1, 32] -> f32) gives -inf");
}

TEST_P(FiniteChecks, FollowMinusInfinityToWhereItDoesHarm) {
  addHead();
  EXPECT_THAT(check(-INFINITY, 1, 0),
              AllOf(HasSubstr("head ("),
                    HasSubstr("gives NaN, after -inf from input 'x'")));
  EXPECT_THAT(check(1, -INFINITY),
              HasSubstr("gives -inf, after -inf from weight 'w'"));
  EXPECT_THAT(check(1, -huge),
              HasSubstr("after -inf from doubling (launch add)"));
}

TEST_P(FiniteChecks, LetAMaskPassUnlessItIsReturned) {
  draft.copy({sum.space(), 0, 0, 4}, y);
  EXPECT_EQ(check(-INFINITY), "no error");
  EXPECT_EQ(result, 3);

  draft.program.tensors[y.index()]->shape = {32};
  draft.copy(sum, {y.space(), y.index(), 0, 128});
  fp8rt::SessionOptions options;
  options.check_finite = 1;
  fp8rt::Session session(draft.openThroughApi(), options);
  session.load(Values().with("w", {32}, ramp(32)).with("v", {32}, ramp(32)));
  session.setInputs(0, Values().with("x", {32}, endingWith(-INFINITY)));
  EXPECT_EQ(
      errorOf([&] { session.run(0); }),
      "non-finite value: output 'y' holds -inf, after -inf from input 'x'");
}

TEST_P(FiniteChecks, PassOverWhatAKernelLeavesUnwritten) {
  // The rest of the result is poison.
  Setting poisoned("FP8RT_POISON", "1");
  fb::Slice wide = draft.scratch(256);
  draft.add(x, x, {wide.space(), 0, wide.offset(), 128}).args[2] = wide;
  addHead();
  EXPECT_EQ(check(1), "no error");
}

TEST_P(FiniteChecks, RefuseAProgramWithoutResultTypes) {
  draft.add(x, x, sum).result_dtypes.clear();
  EXPECT_THAT(check(1), HasSubstr("compile it again"));
}

INSTANTIATE_TEST_SUITE_P(Session, FiniteChecks, testing::Values("cpu", "sm_89"),
                         [](const auto &info) { return info.param; });

TEST_P(Execution, EveryRankHearsWhereAValueStoppedBeingFinite) {
  Draft draft = draftOn({2});
  fb::Slice w = draft.tensor("w", Weight, {64}, 128),
            twice = draft.scratch(128);
  draft.cut(w, 0, {0}, {{0, 32}, {32, 32}});
  draft.add(w, w, twice);
  draft.label("mlp");
  draft.collective(fb::CollectiveKind::AllReduce, 0, {twice},
                   {draft.scratch(128)});
  Floats values(64);
  values.back() = huge;
  auto body = [&](fp8rt::Session &session) {
    EXPECT_THAT(errorOf([&] {
                  session.load(Values().with("w", {64}, values));
                  session.run(0);
                }),
                HasSubstr("on rank 1: mlp (launch add) gives +inf"));
  };
  start(draft, body, /*checksFinite=*/true);
}

TEST(Finite, KnowsTheSpecialCodesOfEveryFormat) {
  using enum fb::DType;
  using enum Finiteness;
  // The counts follow from each format's exponent and mantissa widths.
  const std::vector<std::tuple<fb::DType, size_t, int, int>> formats{
      {F16, 2, 2046, 1}, {BF16, 2, 254, 1},   {E5M2, 1, 6, 1},
      {E4M3, 1, 2, 0},   {E4M3FNUZ, 1, 1, 0}, {E5M2FNUZ, 1, 1, 0},
      {E8M0, 1, 1, 0}};
  for (auto [dtype, size, nans, infinities] : formats) {
    std::map<Finiteness, int> counts;
    for (uint32_t code = 0; code < 1U << 8 * size; ++code)
      ++counts[findWorst(dtype,
                         std::as_bytes(std::span(&code, 1)).first(size))];
    EXPECT_EQ(counts[NaN], nans) << fb::EnumNameDType(dtype);
    EXPECT_EQ(counts[PlusInfinity], infinities);
    EXPECT_EQ(counts[MinusInfinity], infinities);
  }
  std::vector<double> doubles{1e308, -HUGE_VAL};
  EXPECT_EQ(findWorst(F64, std::as_bytes(std::span(doubles))), MinusInfinity);
}

} // namespace
} // namespace fp8::rt::test
