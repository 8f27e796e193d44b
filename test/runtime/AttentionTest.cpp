//===- AttentionTest.cpp - The Attention step, from file to result --------===//

#include "Draft.h"

#include "program/Listing.h"

namespace fp8::rt::test {
namespace {

using enum fb::DType;
using fb::Role::Output, fb::Role::Weight;
using testing::ElementsAre;

/// Two heads share the four keys of one, with a window and a mask.
struct Attending : Draft {
  Attending() {
    step.batch = step.queries = step.key_heads = step.value_depth = 1;
    step.heads = step.depth = 2;
    step.keys = 4;
    step.scale = 1;
    step.causal = true;
    step.window = 2;
    step.mask_dtype = Bool;
    step.mask_shape = {1, 2, 1, 4};
    step.query = slice("q", Weight, 4);
    step.key = slice("k", Weight, 8);
    step.value = slice("v", Weight, 4);
    step.position = slice("p", Weight, 1, I64);
    step.mask = slice("m", Weight, 8, Bool);
    step.result = slice("y", Output, 2);
  }

  std::unique_ptr<fb::Slice> slice(const char *name, fb::Role role,
                                   int64_t count, fb::DType dtype = F32) {
    return std::make_unique<fb::Slice>(tensor(name, role, {count}, {}, dtype));
  }

  fb::AttentionT &append() {
    auto &added = main->steps.emplace_back(std::make_unique<fb::StepT>());
    added->action.Set(fb::AttentionT());
    return *added->action.AsAttention();
  }

  fb::AttentionT &step = append();
};

void expectRefusal(const char *message, void (*change)(fb::AttentionT &)) {
  Attending draft;
  change(draft.step);
  EXPECT_THAT(errorOf([&] { draft.open(); }), HasSubstr(message));
}

TEST(Attention, AveragesTheValuesThatEachHeadSees) {
  Attending draft;
  fp8rt::Session session(draft.openThroughApi());
  Values weights;
  weights.with<float>("q", {4}, {1, 0, 1, 0})
      .with<float>("k", {8}, {9, 0, 3, 1, 3, 2, 9, 3})
      .with<float>("v", {4}, {1, 2, 4, 8})
      .with<int64_t>("p", {1}, {2}, FP8RT_I64)
      .with<uint8_t>("m", {8}, {1, 1, 1, 1, 1, 0, 1, 1}, FP8RT_BOOL);
  session.load(weights);
  session.run(0);
  EXPECT_THAT(read(session, *draft.step.result, 2), ElementsAre(3, 4));
}

TEST(Attention, IsListed) {
  EXPECT_THAT(listSteps(Attending().open()->root()),
              HasSubstr("attention f32[1, 1, 2, 2] over 4 keys of 1 heads, "
                        "causal, window 2, bool mask"));
}

TEST(Attention, RefusesWhatMakesNoSense) {
  expectRefusal("extent of 0", [](auto &a) { a.key_heads = 0; });
  expectRefusal("3 key heads do not divide 2",
                [](auto &a) { a.key_heads = 3; });
  expectRefusal("does not apply to f64", [](auto &a) { a.dtype = F64; });
  expectRefusal("only a causal", [](auto &a) { a.causal = false; });
  expectRefusal("mask cannot be i8", [](auto &a) { a.mask_dtype = I8; });
  expectRefusal("mask of [] does not", [](auto &a) { a.mask_shape = {}; });
  expectRefusal("[1, 2, 1, 1] does not", [](auto &a) { a.mask_shape[3] = 1; });
  expectRefusal("[2, 2, 1, 4] does not", [](auto &a) { a.mask_shape[0] = 2; });
}

TEST(Attention, RefusesSlicesThatAreTooSmall) {
  expectRefusal("the query has 16", [](auto &a) { a.queries = 2; });
  expectRefusal("the key has 32", [](auto &a) { a.keys = 5; });
  expectRefusal("the value has 16", [](auto &a) { a.value_depth = 2; });
  expectRefusal("the mask has 8", [](auto &a) { a.mask_dtype = F16; });
  expectRefusal("the position has 4", [](auto &a) {
    *a.position = {fb::Space::Tensor, a.position->index(), 0, 4};
  });
  expectRefusal("the result is missing", [](auto &a) { a.result.reset(); });
  expectRefusal("read-only", [](auto &a) { *a.result = *a.value; });
  expectRefusal("overruns", [](auto &a) {
    *a.mask = {fb::Space::Tensor, a.mask->index(), 0, 9};
  });
  expectRefusal("too large", [](auto &a) { a.batch = a.queries = 1ULL << 32; });
}

/// The same, turned into its gradient.
struct Differentiating : Attending {
  Differentiating() {
    fb::AttentionGradientT next;
    next.attention = std::make_unique<fb::AttentionT>(std::move(step));
    next.attention->result.reset();
    next.result_gradient = slice("g", Weight, 2);
    next.query_gradient = slice("dq", Output, 4);
    next.key_gradient = slice("dk", Output, 8);
    next.value_gradient = slice("dv", Output, 4);
    main->steps.back()->action.Set(std::move(next));
  }

  fb::AttentionGradientT &gradient() {
    return *main->steps.back()->action.AsAttentionGradient();
  }
};

TEST(AttentionGradient, IsListed) {
  EXPECT_THAT(listSteps(Differentiating().open()->root()),
              HasSubstr("gradient of attention f32[1, 1, 2, 2]"));
}

TEST(AttentionGradient, RefusesSlicesThatDoNotFit) {
  auto expect = [](const char *message, auto change) {
    Differentiating draft;
    change(draft.gradient());
    EXPECT_THAT(errorOf([&] { draft.open(); }), HasSubstr(message));
  };
  expect("the key has 32", [](auto &g) { g.attention->keys = 5; });
  expect("the list of log sums is missing",
         [](auto &g) { g.attention->result = std::move(g.result_gradient); });
  expect("the result's gradient is missing",
         [](auto &g) { g.result_gradient.reset(); });
  expect("the query's gradient has 8",
         [](auto &g) { *g.query_gradient = *g.result_gradient; });
  expect("the key's gradient has 16",
         [](auto &g) { *g.key_gradient = *g.query_gradient; });
  expect("the value's gradient is missing",
         [](auto &g) { g.value_gradient.reset(); });
  expect("read-only", [](auto &g) { *g.value_gradient = *g.attention->value; });
}

} // namespace
} // namespace fp8::rt::test
