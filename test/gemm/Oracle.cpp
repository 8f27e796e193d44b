//===- Oracle.cpp - Matrices, and their products in f64 -------------------===//

#include "Oracle.h"

#include "GuardedBuffer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

namespace fp8::rt::test {
namespace {

struct Definition {
  int exponentBits, mantissaBits, bias;
  enum { Ieee, AllOnesIsNan, NegativeZeroIsNan } specials;

  uint32_t signBit() const { return 1U << (exponentBits + mantissaBits); }
};

Definition definitionOf(fb::DType dtype) {
  switch (dtype) {
  case fb::DType::F32:
    return {8, 23, 127, Definition::Ieee};
  case fb::DType::F16:
    return {5, 10, 15, Definition::Ieee};
  case fb::DType::BF16:
    return {8, 7, 127, Definition::Ieee};
  case fb::DType::E4M3:
    return {4, 3, 7, Definition::AllOnesIsNan};
  case fb::DType::E5M2:
    return {5, 2, 15, Definition::Ieee};
  case fb::DType::E4M3FNUZ:
    return {4, 3, 8, Definition::NegativeZeroIsNan};
  case fb::DType::E5M2FNUZ:
    return {5, 2, 16, Definition::NegativeZeroIsNan};
  default:
    throw std::invalid_argument(fb::EnumNameDType(dtype));
  }
}

std::unique_ptr<fb::MatrixT> toMatrix(const Matrix &matrix, bool packed) {
  auto result = std::make_unique<fb::MatrixT>();
  result->dtype = matrix.dtype;
  result->data = std::make_unique<fb::Slice>();
  result->packed = packed;
  if (!matrix.scales.empty())
    result->scales = std::make_unique<fb::Slice>();
  result->block_rows = matrix.scalesRows ? 1 : 0;
  result->block_depth = matrix.blockDepth;
  if (!matrix.zeroPoints.empty())
    result->zero_points = std::make_unique<fb::Slice>();
  if (matrix.inPanels)
    result->scale_layout = fb::ScaleLayout::Panels;
  result->pow2_scales = matrix.pow2Scales;
  return result;
}

std::vector<double> dequantize(const Matrix &matrix, size_t rows,
                               size_t depth) {
  std::vector<double> values = decodeAll(matrix.dtype, matrix.codes);
  for (size_t i = 0; i < values.size() && !matrix.scales.empty(); ++i) {
    size_t row = matrix.scalesRows ? i / depth : i / depth / rows;
    size_t at = row * matrix.countBlocks(depth) +
                (matrix.blockDepth ? i % depth / matrix.blockDepth : 0);
    if (!matrix.zeroPoints.empty())
      values[i] -= decode(matrix.dtype, matrix.zeroPoints[at]);
    values[i] *= matrix.scales[at];
  }
  return values;
}

size_t padded(size_t extent) { return (extent + 31) / 32 * 32; }

/// The matrix's scales or zero points, as the GEMM gets them.
template <typename T>
std::vector<T> layOut(const std::vector<T> &list, const Matrix &matrix,
                      size_t rows, size_t depth) {
  if (!matrix.inPanels)
    return list;
  size_t blocks = matrix.countBlocks(depth);
  std::vector<T> panels(list.size() / rows * padded(rows));
  for (size_t i = 0; i < list.size(); ++i) {
    size_t row = i / blocks / rows * padded(rows) + i / blocks % rows;
    panels[(row / 32 * blocks + i % blocks) * 32 + row % 32] = list[i];
  }
  return panels;
}

std::string describeMatrix(const Matrix &matrix) {
  std::string text = fb::EnumNameDType(matrix.dtype);
  if (!matrix.scales.empty())
    text += fmt::format(" in blocks of {} x {}{}{}{}", int(matrix.scalesRows),
                        matrix.blockDepth, matrix.pow2Scales ? ", pow2" : "",
                        matrix.inPanels ? ", in panels" : "",
                        matrix.zeroPoints.empty() ? "" : ", with zero points");
  return text;
}

} // namespace

bool isInteger(fb::DType dtype) {
  using enum fb::DType;
  return dtype == I8 || dtype == U8 || dtype == I4 || dtype == U4;
}

size_t bytesOf(fb::DType dtype) {
  if (isInteger(dtype))
    return 1;
  Definition format = definitionOf(dtype);
  return (1 + format.exponentBits + format.mantissaBits) / 8;
}

double decode(fb::DType dtype, uint32_t code) {
  if (dtype == fb::DType::I8 || dtype == fb::DType::I4)
    return static_cast<int8_t>(code);
  if (isInteger(dtype))
    return code;
  Definition format = definitionOf(dtype);
  double sign = code & format.signBit() ? -1 : 1;
  uint32_t magnitude = code & (format.signBit() - 1);
  uint32_t one = 1U << format.mantissaBits, mantissa = magnitude % one;
  int exponent = magnitude / one;

  if (format.specials == Definition::Ieee &&
      exponent == (1 << format.exponentBits) - 1)
    return mantissa ? NAN : sign * INFINITY;
  if (format.specials == Definition::AllOnesIsNan && magnitude == 0x7F)
    return NAN;
  if (format.specials == Definition::NegativeZeroIsNan && code == 0x80)
    return NAN;
  return sign *
         std::ldexp(exponent ? one + mantissa : mantissa,
                    std::max(exponent, 1) - format.bias - format.mantissaBits);
}

uint32_t encode(fb::DType dtype, double value) {
  Definition format = definitionOf(dtype);
  int exponent = std::max(std::ilogb(value), 1 - format.bias);
  double ulps = std::nearbyint(
      std::ldexp(std::abs(value), format.mantissaBits - exponent));
  double magnitude =
      std::ldexp(exponent + format.bias - 1, format.mantissaBits) + ulps;
  if (format.specials == Definition::Ieee)
    magnitude = std::min(magnitude, std::ldexp((1 << format.exponentBits) - 1,
                                               format.mantissaBits));
  return static_cast<uint32_t>(magnitude) |
         (value < 0 && magnitude > 0 ? format.signBit() : 0);
}

std::vector<double> decodeAll(fb::DType dtype, const Codes &codes) {
  std::vector<double> values;
  values.reserve(codes.size());
  for (uint32_t code : codes)
    values.push_back(decode(dtype, code));
  return values;
}

bool roundsFrom(Exact exact, double relativeError, fb::DType dtype,
                double actual) {
  if (std::isnan(exact.value))
    return std::isnan(actual);
  if (std::isinf(exact.value))
    return actual == exact.value;
  auto round = [&](double value) {
    return decode(dtype, encode(dtype, value));
  };
  double error = relativeError * exact.magnitude;
  return round(exact.value - error) <= actual &&
         actual <= round(exact.value + error);
}

fb::MatmulT Problem::toMatmul() const {
  fb::MatmulT matmul;
  matmul.m = m;
  matmul.n = n;
  matmul.k = k;
  matmul.batch = batch;
  matmul.lhs = toMatrix(lhs, false);
  matmul.rhs = toMatrix(rhs, packed);
  matmul.result = std::make_unique<fb::Slice>();
  matmul.result_dtype = resultType;
  if (!bias.empty())
    matmul.bias = std::make_unique<fb::Slice>();
  return matmul;
}

std::string Problem::describe() const {
  return fmt::format("batch {}, m {}, n {}, k {}: {} x {}{} -> {}", batch, m, n,
                     k, describeMatrix(lhs), packed ? "packed " : "",
                     describeMatrix(rhs), fb::EnumNameDType(resultType));
}

std::vector<Exact> multiplyExactly(const Problem &p) {
  std::vector<double> lhs = dequantize(p.lhs, p.m, p.k),
                      rhs = dequantize(p.rhs, p.n, p.k);
  std::vector<Exact> result;
  for (size_t index = 0; index < p.batch; ++index)
    for (size_t i = 0; i < p.m; ++i)
      for (size_t j = 0; j < p.n; ++j) {
        double sum = 0, magnitude = 0;
        for (size_t depth = 0; depth < p.k; ++depth) {
          double term = lhs[(index * p.m + i) * p.k + depth] *
                        rhs[(index * p.n + j) * p.k + depth];
          sum += term;
          magnitude += std::abs(term);
        }
        double bias = p.bias.empty() ? 0 : decode(p.resultType, p.bias[j]);
        result.push_back({sum + bias, magnitude + std::abs(bias)});
      }
  return result;
}

std::unique_ptr<MatmulPlan> plan(Gemm &gemm, const fb::MatmulT &matmul) {
  flatbuffers::FlatBufferBuilder builder;
  return gemm.plan(*flatbuffers::GetTemporaryPointer(
      builder, fb::CreateMatmul(builder, &matmul)));
}

Codes run(Gemm &gemm, const Problem &p) {
  size_t rhsBytes = bytesOf(p.rhs.dtype), resultBytes = bytesOf(p.resultType);
  Codes codes(p.batch * p.m * p.n);
  GuardedBuffer lhs(p.lhs.codes, bytesOf(p.lhs.dtype));
  GuardedBuffer rhs(p.rhs.codes, rhsBytes);
  GuardedBuffer lhsScales(p.lhs.scales, sizeof(float));
  GuardedBuffer rhsScales(layOut(p.rhs.scales, p.rhs, p.n, p.k), sizeof(float));
  GuardedBuffer zeroPoints(layOut(p.rhs.zeroPoints, p.rhs, p.n, p.k), 1);
  GuardedBuffer bias(p.bias, resultBytes);
  GuardedBuffer result(codes.size() * resultBytes);

  bool isNarrow = p.rhs.dtype == fb::DType::I4 || p.rhs.dtype == fb::DType::U4;
  size_t packedBytes =
      padded(p.n) * (padded(p.k) * rhsBytes / (isNarrow ? 2 : 1) + 4);
  GuardedBuffer packed(p.packed ? p.batch * packedBytes : 0);
  flatbuffers::FlatBufferBuilder builder;
  const fb::PackMatrix *pack = flatbuffers::GetTemporaryPointer(
      builder, fb::CreatePackMatrix(builder, p.rhs.dtype, p.n, p.k));
  for (size_t index = 0; p.packed && index < p.batch; ++index)
    gemm.pack(*pack, rhs.data() + index * p.n * p.k * rhsBytes,
              packed.data() + index * packedBytes);

  plan(gemm, p.toMatmul())
      ->run({lhs.data(), lhsScales.data(), (p.packed ? packed : rhs).data(),
             rhsScales.data(), bias.data(), result.data(), zeroPoints.data()});

  for (size_t i = 0; i < codes.size(); ++i)
    std::memcpy(&codes[i], result.data() + i * resultBytes, resultBytes);
  return codes;
}

} // namespace fp8::rt::test
