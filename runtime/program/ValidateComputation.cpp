//===- ValidateComputation.cpp - Checks the sizes in a step ---------------===//

#include "program/Access.h"
#include "program/Validate.h"
#include "support/Checked.h"
#include "support/Context.h"
#include "support/DType.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace fp8::rt {
namespace {

uint64_t arrayBytes(fb::DType dtype, uint64_t rows, uint64_t columns) {
  return divideUp(checkedProduct({rows, columns, bitsOf(dtype)}), 8);
}

uint64_t packedBytes(fb::DType dtype, uint64_t rows, uint64_t depth) {
  constexpr auto tile = uint64_t(fb::Packing::Tile);
  // Refuses an extent so large that rounding it up would wrap.
  checkedProduct({rows, depth});
  rows = roundUp(rows, tile);
  return arrayBytes(dtype, rows, roundUp(depth, tile)) +
         rows * uint64_t(fb::Packing::RowBytes);
}

void require(const fb::Slice *slice, uint64_t bytes, std::string_view what) {
  if (!slice)
    throw Error("{} is missing", what);
  if (slice->bytes() < bytes)
    throw Error("{} has {} bytes, and needs {}", what, slice->bytes(), bytes);
}

void requireResult(const fb::Slice *slice, uint64_t bytes) {
  require(slice, bytes, "the result");
}

/// The scales of one product's matrix, padding included.
uint64_t countScales(const fb::Matrix &matrix, uint64_t rows, uint64_t depth) {
  auto blocks = [](uint64_t extent, uint64_t block) {
    return block ? divideUp(extent, block) : 1;
  };
  auto padded = [&](uint64_t rowUnit, uint64_t depthUnit) {
    return checkedProduct(
        {roundUp(blocks(rows, matrix.block_rows()), rowUnit),
         roundUp(blocks(depth, matrix.block_depth()), depthUnit)});
  };
  switch (matrix.scale_layout()) {
  case fb::ScaleLayout::RowMajor:
  case fb::ScaleLayout::DepthMajor:
    return padded(1, 1);
  case fb::ScaleLayout::Panels:
    return padded(32, 1);
  case fb::ScaleLayout::PaddedRows:
    return padded(1, 4);
  case fb::ScaleLayout::Tiles:
    return padded(128, 4);
  }
  throw Error("scale layout {} is unknown to this runtime",
              int(matrix.scale_layout()));
}

bool takesZeroPoints(fb::DType dtype) {
  using enum fb::DType;
  return dtype == I8 || dtype == U8 || dtype == I4 || dtype == U4;
}

void checkMatrix(const fb::Matrix &matrix, uint64_t batch, uint64_t rows,
                 uint64_t depth) {
  auto *bytes = matrix.packed() ? packedBytes : arrayBytes;
  require(matrix.data(),
          checkedProduct({batch, bytes(matrix.dtype(), rows, depth)}),
          "the data");
  if (matrix.zero_points() && !takesZeroPoints(matrix.dtype()))
    throw Error("{} codes cannot have zero points", nameOf(matrix.dtype()));
  if (matrix.zero_points() && !matrix.scales())
    throw Error("there are zero points, but no scales");
  if (!matrix.scales())
    return;
  uint64_t scales = countScales(matrix, rows, depth);
  require(matrix.scales(), arrayBytes(matrix.scale_dtype(), batch, scales),
          "the list of scales");
  if (matrix.zero_points())
    require(matrix.zero_points(), checkedProduct({batch, scales}),
            "the list of zero points");
}

bool isAttentionFloat(fb::DType dtype) {
  return isWideFloat(dtype) && dtype != fb::DType::F64;
}

void checkMask(const fb::Attention &attention) {
  fb::DType dtype = attention.mask_dtype();
  if (dtype != fb::DType::Bool && !isAttentionFloat(dtype))
    throw Error("a mask cannot be {}", nameOf(dtype));
  std::array full{attention.batch(), attention.heads(), attention.queries(),
                  attention.keys()};
  checkAligned(attention.mask_shape());
  std::span<const uint64_t> shape = spanOf(attention.mask_shape());
  auto broadcasts = [](uint64_t from, uint64_t to) {
    return from == to || from == 1;
  };
  if (!std::ranges::equal(shape, full, broadcasts) || shape[3] != full[3])
    throw Error("a mask of [{}] does not fit scores of [{}]",
                fmt::join(shape, ", "), fmt::join(full, ", "));
  require(
      attention.mask(),
      checkedProduct({shape[0], shape[1], shape[2], shape[3], sizeOf(dtype)}),
      "the mask");
}

void check(const fb::Launch &launch, const fb::Program &program) {
  const fb::Kernel &kernel = at(program.kernels(), launch.kernel(), "kernel");
  std::span<const uint64_t> needs = spanOf(kernel.arg_bytes());
  if (launch.args()->size() != needs.size())
    throw Error("kernel '{}' takes {} arguments, not {}",
                kernel.name()->string_view(), needs.size(),
                launch.args()->size());
  for (size_t arg = 0; arg < needs.size(); ++arg)
    require(launch.args()->Get(arg), needs[arg],
            fmt::format("argument {}", arg));
  size_t results = launch.result_dtypes() ? launch.result_dtypes()->size() : 0;
  if (results > needs.size())
    throw Error("a launch with {} arguments cannot have {} results",
                needs.size(), results);
}

void check(const fb::Matmul &matmul) {
  uint64_t batch = matmul.batch(), m = matmul.m(), n = matmul.n(),
           k = matmul.k();
  if (batch == 0 || m == 0 || n == 0 || k == 0)
    throw Error("a matmul has an extent of 0");
  within("lhs", [&] { checkMatrix(*matmul.lhs(), batch, m, k); });
  within("rhs", [&] { checkMatrix(*matmul.rhs(), batch, n, k); });
  if (matmul.bias())
    require(matmul.bias(), arrayBytes(matmul.result_dtype(), 1, n), "the bias");
  requireResult(matmul.result(), arrayBytes(matmul.result_dtype(),
                                            checkedProduct({batch, m}), n));
}

struct AttentionBytes {
  uint64_t query, key, value, result, logSums;
};

AttentionBytes checkOperands(const fb::Attention &step) {
  if (std::min({step.batch(), step.queries(), step.keys(), step.heads(),
                step.key_heads(), step.depth(), step.value_depth()}) == 0)
    throw Error("an attention has an extent of 0");
  if (step.heads() % step.key_heads() != 0)
    throw Error("{} key heads do not divide {} heads", step.key_heads(),
                step.heads());
  if (!isAttentionFloat(step.dtype()))
    throw Error("attention does not apply to {}", nameOf(step.dtype()));
  if (step.window() && !step.causal())
    throw Error("only a causal attention can have a window");

  auto bytes = [&](uint64_t tokens, uint64_t heads, uint64_t depth) {
    return checkedProduct(
        {step.batch(), tokens, heads, depth, sizeOf(step.dtype())});
  };
  AttentionBytes needs{bytes(step.queries(), step.heads(), step.depth()),
                       bytes(step.keys(), step.key_heads(), step.depth()),
                       bytes(step.keys(), step.key_heads(), step.value_depth()),
                       bytes(step.queries(), step.heads(), step.value_depth()),
                       checkedProduct({step.batch(), step.heads(),
                                       step.queries(), sizeof(float)})};
  require(step.query(), needs.query, "the query");
  require(step.key(), needs.key, "the key");
  require(step.value(), needs.value, "the value");
  if (step.position())
    require(step.position(), sizeof(int64_t), "the position");
  if (step.mask())
    checkMask(step);
  return needs;
}

void check(const fb::Attention &step) {
  AttentionBytes needs = checkOperands(step);
  requireResult(step.result(), needs.result);
  if (step.log_sums())
    requireResult(step.log_sums(), needs.logSums);
}

void check(const fb::AttentionGradient &step) {
  AttentionBytes needs = checkOperands(*step.attention());
  if (step.attention()->result() || step.attention()->log_sums()) {
    require(step.attention()->result(), needs.result, "the result");
    require(step.attention()->log_sums(), needs.logSums,
            "the list of log sums");
  }
  require(step.result_gradient(), needs.result, "the result's gradient");
  require(step.query_gradient(), needs.query, "the query's gradient");
  require(step.key_gradient(), needs.key, "the key's gradient");
  require(step.value_gradient(), needs.value, "the value's gradient");
}

void check(const fb::PackMatrix &pack) {
  // Until they are packed, 4-bit codes take a byte each.
  uint64_t codeBytes = divideUp(bitsOf(pack.dtype()), 8);
  require(pack.source(), checkedProduct({pack.rows(), pack.depth(), codeBytes}),
          "the source");
  requireResult(pack.result(),
                packedBytes(pack.dtype(), pack.rows(), pack.depth()));
}

void check(const fb::Copy &copy) {
  require(copy.source(), 0, "the source");
  requireResult(copy.result(), copy.source()->bytes());
}

} // namespace

void validateComputation(const fb::Program &program, const fb::Step &step) {
  if (const auto *launch = step.action_as_Launch())
    return check(*launch, program);
  if (const auto *matmul = step.action_as_Matmul())
    return check(*matmul);
  if (const auto *attention = step.action_as_Attention())
    return check(*attention);
  if (const auto *gradient = step.action_as_AttentionGradient())
    return check(*gradient);
  if (const auto *pack = step.action_as_PackMatrix())
    return check(*pack);
  if (const auto *copy = step.action_as_Copy())
    return check(*copy);
  throw Error("action {} is unknown to this runtime", int(step.action_type()));
}

} // namespace fp8::rt
