//===- Encode.cpp - A recipe's codes and scales, on the host --------------===//

#include "huggingface/Encode.h"

#include "group/Message.h"
#include "support/DType.h"
#include "support/Error.h"
#include "support/Float8.h"

#include <cmath>

namespace fp8::rt {
namespace {

constexpr size_t pieceBytes = 1 << 20;
constexpr int32_t magnitudeBits = 0x7FFFFFFF, exponentBits = 0x7F800000;

/// What multiplies a block before it is rounded to codes.
float findQuantizingScale(float amax, ScaleRule rule) {
  if (rule == ScaleRule::E8M0) {
    // Any mantissa carries into the exponent; but 2^-127 is subnormal.
    auto bits = std::bit_cast<int32_t>(amax * (1 / 448.0F));
    int exponent = bits <= 0x00400000 ? 0 : (bits + 0x007FFFFF) >> 23;
    return std::ldexp(1.0F, 127 - exponent);
  }
  float scale = scaleFor(amax, FP8RT_E4M3);
  if (rule == ScaleRule::Exact)
    return scale;
  return std::bit_cast<float>(std::bit_cast<int32_t>(scale) & exponentBits);
}

/// Reads a matrix a row at a time, and cuts each where its blocks end.
class Rows {
public:
  Rows(const GivenTensor &matrix, fb::DType dtype, BlockShape block)
      : matrix(matrix), dtype(dtype), width(matrix.shape[1]),
        blockHeight(block[0] == wholeDim ? matrix.shape[0] : block[0]),
        blockWidth(block[1] == wholeDim ? width : block[1]),
        gridWidth(gridOf(matrix.shape, block)[1]),
        rounded(width * sizeOf(dtype)), values(width) {}

  /// Calls `visit(index of a block, values)` in the order of the elements.
  template <typename Visit>
  void forEachRun(Visit visit) {
    for (size_t row = 0; row < size_t(matrix.shape[0]); ++row) {
      convert(rounded.data(), dtype,
              matrix.data.data() + row * width * sizeOf(matrix.dtype),
              matrix.dtype, width);
      convert(std::as_writable_bytes(std::span(values)).data(), fb::DType::F32,
              rounded.data(), dtype, width);
      for (size_t first = 0; first < width; first += blockWidth)
        visit(row / blockHeight * gridWidth + first / blockWidth,
              std::span(values).subspan(first,
                                        std::min(blockWidth, width - first)));
    }
  }

private:
  const GivenTensor &matrix;
  fb::DType dtype;
  size_t width, blockHeight, blockWidth, gridWidth;
  std::vector<std::byte> rounded;
  std::vector<float> values;
};

} // namespace

std::vector<int64_t> gridOf(std::span<const int64_t> shape, BlockShape block) {
  auto count = [&](unsigned dim) {
    return block[dim] == wholeDim ? 1
                                  : (shape[dim] + block[dim] - 1) / block[dim];
  };
  return {count(0), count(1)};
}

void encodeWide(const GivenTensor &tensor, fb::DType dtype,
                const ByteSink &sink) {
  if (dtype == tensor.dtype)
    return sink(tensor.data);
  std::vector<std::byte> piece(pieceBytes);
  for (Bytes rest = tensor.data; !rest.empty();) {
    size_t count = std::min(rest.size() / sizeOf(tensor.dtype),
                            pieceBytes / sizeOf(dtype));
    convert(piece.data(), dtype, rest.data(), tensor.dtype, count);
    sink({piece.data(), count * sizeOf(dtype)});
    rest = rest.subspan(count * sizeOf(tensor.dtype));
  }
}

void encodeFloat8(const GivenTensor &matrix, fb::DType dtype, BlockShape block,
                  ScaleRule rule, const ByteSink &codes,
                  const ByteSink &scales) {
  Rows rows(matrix, dtype, block);
  std::vector<int64_t> grid = gridOf(matrix.shape, block);
  // Magnitudes are compared as integers, among which NaN is the largest.
  std::vector<int32_t> maxima(grid[0] * grid[1]);
  rows.forEachRun([&](size_t index, std::span<const float> run) {
    int32_t most = maxima[index];
    for (float value : run)
      most = std::max(most, std::bit_cast<int32_t>(value) & magnitudeBits);
    maxima[index] = most;
  });

  std::vector<float> factors;
  factors.reserve(maxima.size());
  for (int32_t most : maxima) {
    if (most >= exponentBits)
      throw Error("it holds {} as {}",
                  most > exponentBits ? "NaN" : "an infinity", nameOf(dtype));
    factors.push_back(findQuantizingScale(std::bit_cast<float>(most), rule));
  }

  std::vector<E4M3> piece;
  auto flush = [&] {
    codes(std::as_bytes(std::span(piece)));
    piece.clear();
  };
  rows.forEachRun([&](size_t index, std::span<const float> run) {
    piece.resize(piece.size() + run.size());
    std::ranges::transform(run, std::span(piece).last(run.size()).begin(),
                           [factor = factors[index]](float value) {
                             return E4M3(value * factor);
                           });
    if (piece.size() >= pieceBytes)
      flush();
  });
  flush();

  if (rule == ScaleRule::E8M0) {
    std::vector<std::byte> exponents(factors.size());
    std::ranges::transform(factors, exponents.begin(), [](float factor) {
      return std::byte(127 - std::ilogb(factor));
    });
    return scales(exponents);
  }
  for (float &factor : factors)
    factor = 1 / factor;
  scales(std::as_bytes(std::span(factors)));
}

} // namespace fp8::rt
