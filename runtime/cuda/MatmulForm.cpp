//===- MatmulForm.cpp - A matmul step in cuBLASLt's terms -----------------===//

#include "cuda/MatmulForm.h"

#include "support/Error.h"

#include <algorithm>

namespace fp8::rt::cuda {
namespace {

using fb::DType;
using fb::ScaleLayout;

/// cuBLASLt's fp8 kernels read memory in units of this many bytes.
constexpr uint64_t fp8Granule = 16;

bool isFp8(DType dtype) { return dtype == DType::E4M3 || dtype == DType::E5M2; }

/// A block extent of 0 also means the whole dimension.
bool covers(uint64_t block, uint64_t extent) {
  return block == 0 || block >= extent;
}

bool hasAtMostOneScale(const fb::Matrix &matrix, uint64_t rows) {
  return !matrix.scales() || covers(matrix.block_rows(), rows);
}

bool hasRowScales(const fb::Matrix &matrix, uint64_t rows) {
  return matrix.scales() && (matrix.block_rows() == 1 || rows == 1);
}

bool hasBlockScales(const fb::Matrix &matrix) {
  return matrix.scales() && matrix.scale_layout() != ScaleLayout::RowMajor;
}

/// One of cuBLASLt's ways to scale blocks, each of which has its own layout.
struct BlockMode {
  ScaleLayout layout;
  cublasLtMatmulMatrixScale_t mode;
  DType dtype;
  uint32_t rows, depth;
  unsigned architecture;
  /// What m must be a multiple of.
  uint64_t granule;
};

constexpr BlockMode blockModes[] = {
    {ScaleLayout::DepthMajor, CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F,
     DType::F32, 1, 128, 90, 4},
    {ScaleLayout::PaddedRows, CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F,
     DType::F32, 128, 128, 90, 4},
    {ScaleLayout::Tiles, CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0, DType::E8M0,
     1, 32, 100, 1}};

[[noreturn]] void refuse(const MatmulForm &form, std::string_view reason) {
  throw Error("cuBLASLt cannot compute {}: {}", form.name, reason);
}

MatmulForm::Type translate(const MatmulForm &form, DType dtype) {
  switch (dtype) {
  case DType::F32:
    return {CUDA_R_32F, 4};
  case DType::F16:
    return {CUDA_R_16F, 2};
  case DType::BF16:
    return {CUDA_R_16BF, 2};
  case DType::E4M3:
    return {CUDA_R_8F_E4M3, 1};
  case DType::E5M2:
    return {CUDA_R_8F_E5M2, 1};
  default:
    refuse(form, fmt::format("it has no {} matmul", fb::EnumNameDType(dtype)));
  }
}

void checkOperand(const MatmulForm &form, const fb::Matrix &matrix) {
  if (matrix.packed())
    refuse(form, "packed matrices exist only on the CPU");
  if (matrix.zero_points())
    refuse(form, "it takes no zero points");
  if (!matrix.scales())
    return;
  if (!isFp8(matrix.dtype()))
    refuse(form, "only fp8 operands can have scales");
  if (hasBlockScales(matrix))
    return;
  if (matrix.scale_dtype() != DType::F32)
    refuse(form, fmt::format("scales must be F32, not {}",
                             fb::EnumNameDType(matrix.scale_dtype())));
  if (!covers(matrix.block_depth(), form.k))
    refuse(form,
           fmt::format("a row-major scale must span all of k, not blocks of {}",
                       matrix.block_depth()));
}

void checkFp8(const MatmulForm &form, const fb::Matmul &matmul) {
  if (form.lhs.type == CUDA_R_8F_E5M2 && form.rhs.type == CUDA_R_8F_E5M2)
    refuse(form, "at most one operand can be E5M2");
  if (isFp8(matmul.result_dtype()))
    refuse(form, "the result must be F32, BF16 or F16");
  if (form.k % fp8Granule != 0 || form.n % fp8Granule != 0)
    refuse(form, "with fp8 operands, n and k must be multiples of 16");
  if (form.hasBias && form.result.type == CUDA_R_32F)
    refuse(form, "with fp8 operands, an F32 result cannot have a bias");
}

void checkPlain(const MatmulForm &form) {
  if (form.lhs.type != form.rhs.type)
    refuse(form, "the operands must both be fp8, or have one type");
  if (form.result.type != form.lhs.type && form.result.type != CUDA_R_32F)
    refuse(form, "the result must be F32 or have the operands' type");
}

void checkRowScales(const MatmulForm &form, const fb::Matmul &matmul,
                    const Gpu &gpu) {
  if (!hasRowScales(*matmul.lhs(), form.m) ||
      !hasRowScales(*matmul.rhs(), form.n))
    refuse(form, "scales must be one for each matrix, or one for each row of "
                 "both");
  if (gpu.architecture() != 90)
    refuse(form, fmt::format("row scales need sm_90, but this is {}; compile "
                             "the program with a --target for it",
                             gpu.name()));
  // Every product's vector of scales has to start on a 16-byte boundary.
  if (form.batch > 1 && form.m % 4 != 0)
    refuse(form, "in a batch with row scales, m must be a multiple of 4");
}

cublasLtMatmulMatrixScale_t findBlockMode(const MatmulForm &form,
                                          const fb::Matrix &matrix,
                                          const Gpu &gpu) {
  if (!hasBlockScales(matrix))
    refuse(form, "if one operand has block scales, both must");
  const char *layout = fb::EnumNameScaleLayout(matrix.scale_layout());
  const BlockMode *block =
      std::ranges::find(blockModes, matrix.scale_layout(), &BlockMode::layout);
  if (block == std::end(blockModes))
    refuse(form, fmt::format("it takes no scales in {}", layout));
  if (matrix.scale_dtype() != block->dtype ||
      matrix.block_rows() != block->rows ||
      matrix.block_depth() != block->depth)
    refuse(form, fmt::format("scales in {} must be {}, for blocks of {}x{}",
                             layout, fb::EnumNameDType(block->dtype),
                             block->rows, block->depth));
  // Later GPUs dropped Hopper's modes, but keep Blackwell's.
  if (block->architecture == 90 ? gpu.architecture() != 90
                                : gpu.architecture() < block->architecture)
    refuse(form,
           fmt::format("scales for blocks of {}x{} need sm_{}, but this is {}; "
                       "compile the program with a --target for it",
                       block->rows, block->depth, block->architecture,
                       gpu.name()));
  if (form.m % block->granule != 0)
    refuse(form, fmt::format("with blocks of {}, m must be a multiple of {}",
                             block->depth, block->granule));
  return block->mode;
}

} // namespace

MatmulForm::MatmulForm(const fb::Matmul &matmul, const Gpu &gpu)
    : name(fmt::format("the {}x{}x{} (m, n, k) matmul of {} by {} into {}",
                       matmul.m(), matmul.n(), matmul.k(),
                       fb::EnumNameDType(matmul.lhs()->dtype()),
                       fb::EnumNameDType(matmul.rhs()->dtype()),
                       fb::EnumNameDType(matmul.result_dtype()))),
      m(matmul.m()), n(matmul.n()), k(matmul.k()), batch(matmul.batch()),
      lhs(translate(*this, matmul.lhs()->dtype())),
      rhs(translate(*this, matmul.rhs()->dtype())),
      result(translate(*this, matmul.result_dtype())),
      hasLhsScales(matmul.lhs()->scales()),
      hasRhsScales(matmul.rhs()->scales()), hasBias(matmul.bias()) {
  if (m == 0 || n == 0 || k == 0 || batch == 0)
    refuse(*this, "it is empty");
  if (batch > INT32_MAX)
    refuse(*this, fmt::format("a batch of {} is too long", batch));
  checkOperand(*this, *matmul.lhs());
  checkOperand(*this, *matmul.rhs());
  if (isFp8(matmul.lhs()->dtype()) && isFp8(matmul.rhs()->dtype()))
    checkFp8(*this, matmul);
  else
    checkPlain(*this);

  if (hasBlockScales(*matmul.lhs()) || hasBlockScales(*matmul.rhs())) {
    lhsMode = findBlockMode(*this, *matmul.lhs(), gpu);
    rhsMode = findBlockMode(*this, *matmul.rhs(), gpu);
    if (matmul.lhs()->block_rows() > 1 && matmul.rhs()->block_rows() > 1)
      refuse(*this, "at most one operand can have blocks of 128x128");
    if (batch > 1)
      refuse(*this, "a batch cannot have block scales");
  } else if (!hasAtMostOneScale(*matmul.lhs(), m) ||
             !hasAtMostOneScale(*matmul.rhs(), n)) {
    checkRowScales(*this, matmul, gpu);
    lhsMode = rhsMode = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
  }
}

} // namespace fp8::rt::cuda
