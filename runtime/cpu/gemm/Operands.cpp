//===- Operands.cpp - From a step's matrices to the kernels' --------------===//

#include "cpu/gemm/Operands.h"
#include "support/Checked.h"

namespace fp8::rt::gemm {

constexpr auto packingTile = static_cast<size_t>(fb::Packing::Tile);
static_assert(static_cast<size_t>(fb::Packing::RowBytes) == sizeof(float));

Element floatOf(fb::DType dtype, const char *role) {
  switch (dtype) {
  case fb::DType::F32:
    return {Format::F32, 32};
  case fb::DType::F16:
    return {Format::F16, 16};
  case fb::DType::BF16:
    return {Format::BF16, 16};
  case fb::DType::E4M3:
    return {Format::E4M3, 8};
  case fb::DType::E5M2:
    return {Format::E5M2, 8};
  case fb::DType::E4M3FNUZ:
    return {Format::E4M3FNUZ, 8};
  case fb::DType::E5M2FNUZ:
    return {Format::E5M2FNUZ, 8};
  default:
    throw Error("the CPU's matmul does not support {} as its {}",
                fb::EnumNameDType(dtype), role);
  }
}

Element floatOrIntegerOf(fb::DType dtype, const char *role) {
  if (dtype == fb::DType::I8 || dtype == fb::DType::U8)
    return {Format::Int8, 8, dtype == fb::DType::I8};
  if (dtype == fb::DType::I4 || dtype == fb::DType::U4)
    return {Format::Int4, 4, dtype == fb::DType::I4};
  return floatOf(dtype, role);
}

PackedLayout packedLayout(Element element, size_t rows, size_t depth) {
  size_t rowBytes = roundUp(depth, packingTile) * element.bits / 8;
  return {rowBytes, roundUp(rows, packingTile) * rowBytes};
}

static const char *nameOf(Side side) {
  return side == Side::Left ? "left operand" : "right operand";
}

static void check(const fb::Matrix &matrix, Format format, Side side) {
  auto refuse = [&](std::string_view what) {
    throw Error("the CPU's matmul does not support {} on its {}", what,
                nameOf(side));
  };
  if (matrix.packed() && side == Side::Left)
    throw Error("the CPU's matmul does not support a packed left operand");
  if (format == Format::Int4 && !matrix.packed())
    refuse("4-bit codes that are not packed");
  bool isInteger = format == Format::Int8 || format == Format::Int4;
  if (matrix.zero_points() && !(isInteger && matrix.scales()))
    refuse("zero points without integers and scales");
  if (matrix.scales() && matrix.scale_dtype() != fb::DType::F32)
    refuse(fmt::format("{} scales", fb::EnumNameDType(matrix.scale_dtype())));
  if (matrix.block_rows() > 1)
    refuse(fmt::format("scale blocks of {} x {}", matrix.block_rows(),
                       matrix.block_depth()));
  if (matrix.scale_layout() != fb::ScaleLayout::RowMajor &&
      matrix.scale_layout() != fb::ScaleLayout::Panels)
    refuse(fmt::format("the scale layout {}",
                       fb::EnumNameScaleLayout(matrix.scale_layout())));
}

BatchedOperand::BatchedOperand(const fb::Matrix &matrix, size_t rows,
                               size_t depth, Side side)
    : element((side == Side::Left ? floatOf : floatOrIntegerOf)(matrix.dtype(),
                                                                nameOf(side))),
      rows(rows), depth(depth), bytes(rows * depth * element.bits / 8),
      hasPow2Scales(matrix.pow2_scales()) {
  check(matrix, element.format, side);
  if (matrix.packed()) {
    layout = packedLayout(element, rows, depth);
    bytes = layout.factorsOffset + roundUp(rows, packingTile) * sizeof(float);
  }
  layOutScales(matrix);
}

void BatchedOperand::layOutScales(const fb::Matrix &matrix) {
  size_t blockDepth = matrix.block_depth() < depth ? matrix.block_depth() : 0;
  size_t blocks = blockDepth ? divideUp(depth, blockDepth) : 1;
  bool inPanels = matrix.scale_layout() == fb::ScaleLayout::Panels;
  size_t scaleRows = matrix.block_rows() ? rows : 1;

  scaleLayout = {.blockDepth = blockDepth,
                 .blockStride = inPanels ? bandRows : 1};
  if (matrix.block_rows()) {
    scaleLayout.bandStride = bandRows * blocks;
    scaleLayout.rowStride = inPanels ? 1 : blocks;
  }
  scaleCount = roundUp(scaleRows, inPanels ? bandRows : 1) * blocks;
}

Operand BatchedOperand::at(size_t index, const void *data, const void *scales,
                           const void *zeroPoints) const {
  static constexpr float one = 1;
  Operand operand{.format = element.format,
                  .isSigned = element.isSigned,
                  .rows = rows,
                  .depth = depth,
                  .data = static_cast<const std::byte *>(data) + index * bytes,
                  .scales = &one};
  if (scales) {
    operand.scales = static_cast<const float *>(scales) + index * scaleCount;
    operand.scaleLayout = scaleLayout;
    operand.hasPow2Scales = hasPow2Scales;
  }
  if (zeroPoints)
    operand.zeroPoints =
        static_cast<const std::byte *>(zeroPoints) + index * scaleCount;
  return operand;
}

} // namespace fp8::rt::gemm
