//===- PlanTest.cpp - What the GEMM accepts and refuses -------------------===//

#include "Oracle.h"
#include "support/Error.h"

#include <gmock/gmock.h>

namespace fp8::rt::test {
namespace {

using enum fb::DType;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// (1 2) (3 4)^T, with both scaled.
Problem smallProblem() {
  Matrix lhs{E4M3, {encode(E4M3, 1), encode(E4M3, 2)}, {0.5F}};
  Matrix rhs{E4M3, {encode(E4M3, 3), encode(E4M3, 4)}, {3.0F}};
  return {1, 1, 2, 1, lhs, rhs};
}

void expectRefusal(const char *message, void (*change)(fb::MatmulT &)) {
  fb::MatmulT matmul = smallProblem().toMatmul();
  change(matmul);
  EXPECT_THAT([&] { plan(*createGemm(detectIsa(), 1), matmul); },
              ThrowsMessage<Error>(HasSubstr(message)));
}

TEST(PlanTest, RefusesByName) {
  expectRefusal("I8 as its left operand", [](auto &m) { m.lhs->dtype = I8; });
  expectRefusal("I16 as its right operand",
                [](auto &m) { m.rhs->dtype = I16; });
  expectRefusal("4-bit codes that are not packed",
                [](auto &m) { m.rhs->dtype = U4; });
  expectRefusal("F64 as its left operand", [](auto &m) { m.lhs->dtype = F64; });
  expectRefusal("E4M3 as its result", [](auto &m) { m.result_dtype = E4M3; });
  expectRefusal("I32 as its result", [](auto &m) { m.result_dtype = I32; });
  expectRefusal("E8M0 scales", [](auto &m) { m.rhs->scale_dtype = E8M0; });
  expectRefusal("scale layout Tiles",
                [](auto &m) { m.lhs->scale_layout = fb::ScaleLayout::Tiles; });
  expectRefusal("blocks of 128 x 0", [](auto &m) { m.rhs->block_rows = 128; });
  expectRefusal("packed left operand", [](auto &m) { m.lhs->packed = true; });
  expectRefusal("zero points", [](auto &m) {
    m.rhs->zero_points = std::make_unique<fb::Slice>();
  });
  expectRefusal("empty extent", [](auto &m) { m.k = 0; });
  expectRefusal("empty extent", [](auto &m) { m.batch = 0; });
}

TEST(PlanTest, RunsOnEachIsaThatTheCpuHas) {
  for (Isa isa : {Isa::Avx2, Isa::Avx512, Isa::Avx512Bf16}) {
    if (isa <= detectIsa())
      EXPECT_EQ(run(*createGemm(isa, 1), smallProblem()),
                Codes{std::bit_cast<uint32_t>(16.5F)});
    else
      EXPECT_THAT([&] { createGemm(isa, 1); },
                  ThrowsMessage<Error>(HasSubstr("lacks AVX-512")));
  }
}

TEST(PlanTest, NeedsAThread) {
  EXPECT_THAT([] { createGemm(detectIsa(), 0); },
              ThrowsMessage<Error>(HasSubstr("at least one thread")));
}

} // namespace
} // namespace fp8::rt::test
