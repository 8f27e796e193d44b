//===- BlockMatmulTest.cpp - Matmul steps with scales for blocks ----------===//

#include "../gemm/Oracle.h"
#include "Fixture.h"

#include <cmath>
#include <random>

namespace fp8::rt::test {
namespace {

using enum fb::ScaleLayout;
using fb::DType;

size_t countBlocks(size_t extent, size_t block) {
  return (extent + block - 1) / block;
}

/// Random e4m3 codes, and a random power of two for each block.
struct BlockMatrix {
  BlockMatrix(fb::ScaleLayout layout, size_t rows, size_t depth)
      : layout(layout), rows(rows), depth(depth),
        blockRows(layout == PaddedRows ? 128 : 1),
        blockDepth(layout == Tiles ? 32 : 128), codes(rows * depth),
        exponents(countBlocks(rows, 128) * 128 * pitch()) {
    std::mt19937 random(rows); // NOLINT(bugprone-random-generator-seed)
    for (uint8_t &code : codes)
      code = encode(DType::E4M3,
                    std::uniform_real_distribution(-2.0, 2.0)(random));
    for (size_t row = 0; row < rows; row += blockRows)
      for (size_t k = 0; k < depth; k += blockDepth)
        exponents[locate(row, k)] = 120 + random() % 15;
  }

  size_t pitch() const {
    return countBlocks(countBlocks(depth, blockDepth), 4) * 4;
  }

  /// Where the schema puts an element's scale.
  size_t locate(size_t row, size_t k) const {
    size_t block = k / blockDepth;
    if (layout == DepthMajor)
      return block * rows + row;
    if (layout == PaddedRows)
      return row / 128 * pitch() + block;
    return (row / 128 * pitch() + block / 4 * 4) * 128 + row % 32 * 16 +
           row % 128 / 32 * 4 + block % 4;
  }

  std::vector<double> values() const {
    std::vector<double> values(codes.size());
    for (size_t i = 0; i < codes.size(); ++i)
      values[i] = std::ldexp(decode(DType::E4M3, codes[i]),
                             exponents[locate(i / depth, i % depth)] - 127);
    return values;
  }

  std::vector<uint8_t> scaleBytes() const {
    if (layout == Tiles)
      return exponents;
    std::vector<uint8_t> bytes;
    for (uint8_t exponent : exponents)
      for (int shift : {0, 8, 16, 24})
        bytes.push_back(uint32_t{exponent} << 23 >> shift);
    return bytes;
  }

  std::unique_ptr<fb::MatrixT> describe() const {
    auto matrix = std::make_unique<fb::MatrixT>();
    matrix->dtype = DType::E4M3;
    matrix->scales = std::make_unique<fb::Slice>();
    matrix->scale_dtype = layout == Tiles ? DType::E8M0 : DType::F32;
    matrix->scale_layout = layout;
    matrix->block_rows = blockRows;
    matrix->block_depth = blockDepth;
    return matrix;
  }

  fb::ScaleLayout layout;
  size_t rows, depth, blockRows, blockDepth;
  std::vector<uint8_t> codes, exponents;
};

fb::MatmulT describe(const BlockMatrix &lhs, const BlockMatrix &rhs) {
  fb::MatmulT matmul;
  matmul.m = lhs.rows;
  matmul.n = rhs.rows;
  matmul.k = lhs.depth;
  matmul.lhs = lhs.describe();
  matmul.rhs = rhs.describe();
  matmul.result_dtype = DType::F32;
  return matmul;
}

std::unique_ptr<MatmulPlan> plan(Device &device, const fb::MatmulT &matmul) {
  flatbuffers::FlatBufferBuilder builder;
  return device.plan(*flatbuffers::GetTemporaryPointer(
      builder, fb::CreateMatmul(builder, &matmul)));
}

/// Allows an f32 rounding for each term.
void check(const BlockMatrix &lhs, const BlockMatrix &rhs) {
  auto device = createDevice();
  auto step = plan(*device, describe(lhs, rhs));
  DeviceArray lhsCodes(*device, lhs.codes),
      lhsScales(*device, lhs.scaleBytes());
  DeviceArray rhsCodes(*device, rhs.codes),
      rhsScales(*device, rhs.scaleBytes());
  DeviceArray result(*device, std::vector<float>(lhs.rows * rhs.rows, NAN));
  MatmulArgs args{};
  args.lhs = lhsCodes.data();
  args.lhsScales = lhsScales.data();
  args.rhs = rhsCodes.data();
  args.rhsScales = rhsScales.data();
  args.result = result.data();
  device->replay(1, [&] { step->run(args); });

  std::vector<float> actual = result.read();
  std::vector<double> left = lhs.values(), right = rhs.values();
  size_t depth = lhs.depth;
  for (size_t i = 0; i < actual.size(); ++i) {
    double sum = 0, magnitude = 0;
    for (size_t k = 0; k < depth; ++k) {
      double term =
          left[i / rhs.rows * depth + k] * right[i % rhs.rows * depth + k];
      sum += term;
      magnitude += std::abs(term);
    }
    ASSERT_NEAR(actual[i], sum, depth * 0x1p-24 * magnitude) << "element " << i;
  }
}

TEST(BlockMatmul, BlocksOf128OnHopper) {
  for (auto [lhs, rhs] : {std::pair(DepthMajor, PaddedRows),
                          {DepthMajor, DepthMajor},
                          {PaddedRows, DepthMajor}}) {
    check({lhs, 4, 16}, {rhs, 16, 16});
    check({lhs, 132, 656}, {rhs, 272, 656});
  }
}

TEST(BlockMatmul, BlocksOf32OnBlackwell) {
  Setting chip("FP8SIM_ARCH", "sm_100");
  check({Tiles, 1, 32}, {Tiles, 16, 32});
  check({Tiles, 131, 304}, {Tiles, 272, 304});
}

void expectRefusal(const fb::MatmulT &matmul, const char *reason) {
  auto device = createDevice();
  EXPECT_THAT([&] { plan(*device, matmul); },
              failsWith("cuBLASLt cannot compute the", reason));
}

TEST(BlockMatmul, RefusesAnotherGpusMode) {
  fb::MatmulT hopper = describe({DepthMajor, 4, 256}, {PaddedRows, 16, 256});
  expectRefusal(describe({Tiles, 4, 256}, {Tiles, 16, 256}), "need sm_100");
  for (const char *architecture : {"sm_89", "sm_100"}) {
    Setting chip("FP8SIM_ARCH", architecture);
    expectRefusal(hopper, "1x128 need sm_90");
  }
}

TEST(BlockMatmul, RefusesWhatNoModeTakes) {
  auto refuse = [](auto change, const char *reason) {
    fb::MatmulT matmul = describe({DepthMajor, 4, 256}, {PaddedRows, 16, 256});
    change(matmul);
    expectRefusal(matmul, reason);
  };
  refuse([](auto &step) { step.m = 6; }, "m must be a multiple of 4");
  refuse([](auto &step) { step.k = 264; }, "multiples of 16");
  refuse([](auto &step) { step.batch = 2; }, "a batch cannot");
  refuse([](auto &step) { *step.lhs = *step.rhs; }, "at most one operand");
  refuse([](auto &step) { step.lhs->scales.reset(); }, "both must");
  refuse([](auto &step) { step.lhs->scale_layout = Panels; },
         "no scales in Panels");
  refuse([](auto &step) { step.lhs->block_depth = 64; }, "blocks of 1x128");
  refuse([](auto &step) { step.rhs->scale_dtype = DType::E8M0; }, "be F32");
}

} // namespace
} // namespace fp8::rt::test
