//===- QuantizedTest.cpp - Codes keep their scales ------------------------===//

#include "Fixture.h"

#include <cmath>

namespace fp8::rt::test {
namespace {

using Quantized = Checkpoints;

/// Rows of a matrix of e4m3 codes, which are all 256.
Shard rowsOf(int64_t first, int64_t count, const Extents &whole) {
  return {"w",
          {Codes(count * whole[1], 0x78), FP8RT_E4M3},
          {count, whole[1]},
          {first, 0},
          whole};
}

TEST_F(Quantized, TheScaleIsNotDroppedOnAnotherMesh) {
  Floats scale{0x1p-5F};
  save(2, [&](unsigned rank) {
    return Shards{rowsOf(3 * rank, 3, {6, 4}).withScales({-1, -1}, scale)};
  });
  expectLoad(3, [&](unsigned rank) {
    Values eights(std::vector<uint16_t>(8, 0x4100), FP8RT_BF16);
    return Shards{rowsOf(2 * rank, 2, {6, 4}).withScales({-1, -1}, scale),
                  {"w", eights, {2, 4}, {2 * rank, 0}, {6, 4}}};
  });
  EXPECT_THAT(
      tryLoad(2, everywhere({rowsOf(0, 6, {6, 4})})),
      Each(HasSubstr("tensor 'w' is quantized, and its codes mean nothing")));
}

TEST_F(Quantized, EachShardMayHaveScalesOfItsOwn) {
  // Blocks of two rows, in shards of three and two.
  auto saved = [](unsigned rank) {
    return Shards{rank == 0
                      ? rowsOf(0, 3, {5, 2}).withScales({2, -1}, Floats{1, 2})
                      : rowsOf(3, 2, {5, 2}).withScales({2, -1}, Floats{4})};
  };
  save(2, saved);
  expectLoad(2, saved);
  expectLoad(
      1, everywhere(
             {rowsOf(0, 5, {5, 2}).withScales({1, -1}, Floats{1, 1, 2, 4, 4}),
              {"w",
               Floats{256, 256, 256, 256, 512, 512, 1024, 1024, 1024, 1024},
               {5, 2}}}));
  fp8rt::Checkpoint checkpoint(path);
  EXPECT_EQ(checkpoint.describe().tensors, 1U);
  EXPECT_THAT(std::span(checkpoint.tensor(0).block, 2), ElementsAre(1, 2));

  // Only rank 1's block has two scales, and rank 0 changes nothing either.
  EXPECT_THAT(
      tryLoad(
          2,
          [](unsigned rank) {
            return Shards{
                rowsOf(2 * rank, 2, {5, 2}).withScales({-1, -1}, Floats{1})};
          }),
      Each(HasSubstr(
          "tensor 'w' is saved with the scales 2 and 4 within one block")));
}

TEST_F(Quantized, BlocksAreFoundAcrossSlabsAndCuts) {
  constexpr int64_t rows = 1500, columns = 3000;
  auto codeAt = [](int64_t row, int64_t column) {
    return int8_t(row * 7 + column * 13);
  };
  auto scaleAt = [](int64_t row, int64_t column) {
    int64_t block = row / 128 * 24 + column / 128;
    return float(1 + block);
  };
  auto codesOf = [&](int64_t first, int64_t count) {
    std::vector<int8_t> codes;
    Floats scales;
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t column = first; column < first + count; ++column) {
        codes.push_back(codeAt(row, column));
        if (row % 128 == 0 && column % 128 == 0)
          scales.push_back(scaleAt(row, column));
      }
    return Shards{Shard{
        "w", {codes, FP8RT_I8}, {rows, count}, {0, first}, {rows, columns}}
                      .withScales({128, 128}, scales)};
  };
  save(4, [&](unsigned rank) {
    return rank % 2 ? codesOf(0, 1280) : codesOf(1280, 1720);
  });
  expectLoad(2, everywhere(codesOf(128, 2560)));
  Floats values;
  for (int64_t row = 100; row < rows; ++row)
    for (int64_t column = 77; column < columns; ++column)
      values.push_back(codeAt(row, column) * scaleAt(row, column));
  expectLoad(2, everywhere({{"w",
                             values,
                             {rows - 100, columns - 77},
                             {100, 77},
                             {rows, columns}}}));
}

TEST_F(Quantized, PackedCodesWithZeroPoints) {
  // The codes are 1 2 3 4 5 and 15 14 13 12 11, and an odd one ends each row.
  auto columnsOf = [](const Codes &bytes, int64_t first, const Floats &scales,
                      const Codes &zeros) {
    Shard shard = Shard{"w",
                        {bytes, FP8RT_U8},
                        {2, std::ssize(bytes) / 2},
                        {0, first},
                        {2, 5}}
                      .withScales({1, 2}, scales);
    shard.zeroPoints = {zeros, FP8RT_U8};
    shard.packing = FP8RT_PACKED_UINT4;
    shard.packedDim = 1;
    return Shards{shard};
  };
  save(2, [&](unsigned rank) {
    return rank == 0 ? columnsOf({0x21, 0xEF}, 0, {1, 2}, {0, 8})
                     : columnsOf({0x43, 0x05, 0xCD, 0x0B}, 2, {3, 4, 5, 6},
                                 {1, 2, 9, 12});
  });
  expectLoad(2, everywhere(columnsOf({0x21, 0x43, 0x05, 0xEF, 0xCD, 0x0B}, 0,
                                     {1, 3, 4, 2, 5, 6}, {0, 1, 2, 8, 9, 12})));
  expectLoad(1, everywhere({{"w",
                             Floats{2, 6, 9, 12, 12, 20, 15, -6},
                             {2, 4},
                             {0, 1},
                             {2, 5}}}));

  Shard signedRows =
      Shard{"w", {Codes{0xF7, 0x18}, FP8RT_U8}, {1, 2}}.withScales({-1, -1},
                                                                   Floats{2});
  signedRows.packing = FP8RT_PACKED_INT4;
  save(1, everywhere({signedRows}));
  expectLoad(1, everywhere({{"w", Floats{14, -16, -2, 2}, {2, 2}}}));
  signedRows.packing = FP8RT_PACKED_UINT4;
  EXPECT_THAT(tryLoad(1, everywhere({signedRows})),
              Each(HasSubstr("is saved int4 packed")));
}

TEST_F(Quantized, EveryFloat8Decodes) {
  auto valuesOf = [&](fp8rt_dtype dtype) {
    Values codes(Codes{0x01, 0x7C, 0x7E, 0x7F, 0x80}, dtype),
        two(Codes{128}, FP8RT_E8M0);
    save(1, everywhere({Shard{"w", codes, {5}}.withScales({-1}, two)}));
    Shards wide{{"w", Floats(5), {5}}};
    fp8rt::Checkpoint(path).read(viewsOf(wide));
    return wide[0].data.as<float>();
  };
  testing::Matcher<float> nan = testing::IsNan();
  EXPECT_THAT(valuesOf(FP8RT_E4M3), ElementsAre(0x1p-8, 768, 896, nan, 0));
  EXPECT_THAT(valuesOf(FP8RT_E5M2),
              ElementsAre(0x1p-15, INFINITY, nan, nan, 0));
  EXPECT_THAT(valuesOf(FP8RT_E4M3FNUZ),
              ElementsAre(0x1p-9, 384, 448, 480, nan));
  EXPECT_THAT(valuesOf(FP8RT_E5M2FNUZ),
              ElementsAre(0x1p-16, 65536, 98304, 114688, nan));
}

TEST_F(Quantized, ScalesChangeTypeOnlyExactly) {
  auto with = [](const Values &scales) {
    return everywhere({rowsOf(0, 1, {1, 2}).withScales({-1, -1}, scales)});
  };
  Values half(std::vector<uint16_t>{0x3F00}, FP8RT_BF16);
  save(1, with(Floats{0.5}));
  expectLoad(1, with(half));
  save(1, with(Floats{0.1F}));
  EXPECT_THAT(tryLoad(1, with(half)),
              Each(HasSubstr("which bf16 cannot hold")));
  save(1, everywhere({rowsOf(0, 1, {1, 2})}));
  EXPECT_THAT(tryLoad(1, with(half)),
              Each(HasSubstr("a load never quantizes")));
}

/// Two ranks saved these, when the format was new. It must stay readable.
Shards firstVersionOf(unsigned rank) {
  Shard packed =
      Shard{"packed", {Codes{0x21, 0x43}, FP8RT_U8}, {1, 2}, {rank, 0}, {2, 4}}
          .withScales({1, 2}, Floats{1, 2.0F + float(rank)});
  packed.zeroPoints = {Codes{0, 1}, FP8RT_U8};
  packed.packing = FP8RT_PACKED_UINT4;
  packed.packedDim = 1;
  return {partOf("columns", {3, 5}, 1, rank, 2),
          {"step", {std::vector<int64_t>{12}, FP8RT_I64}},
          rank == 0 ? rowsOf(0, 3, {5, 2}).withScales({2, -1}, Floats{1, 2})
                    : rowsOf(3, 2, {5, 2}).withScales({2, -1}, Floats{4}),
          packed};
}

TEST_F(Quantized, Version1StillOpens) {
  path = FP8_TEST_DATA "/checkpoints/version-1";
  fp8rt::Checkpoint checkpoint(path);
  checkpoint.verify();
  EXPECT_EQ(checkpoint.describe().version, 1U);
  EXPECT_STREQ(checkpoint.describe().metadata, "epoch 3");
  expectLoad(2, firstVersionOf);
  expectLoad(1,
             everywhere({wholeOf("columns", {3, 5}),
                         {"packed", Floats{1, 2, 4, 6, 1, 2, 6, 9}, {2, 4}}}));
}

} // namespace
} // namespace fp8::rt::test
