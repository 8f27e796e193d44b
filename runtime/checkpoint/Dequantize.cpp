//===- Dequantize.cpp - From saved codes to values ------------------------===//

#include "checkpoint/Dequantize.h"

#include <array>
#include <cmath>

namespace fp8::rt::checkpoint {
namespace {

float decodeFloat8(uint8_t code, int mantissaBits, int bias) {
  int exponent = (code & 0x7F) >> mantissaBits, one = 1 << mantissaBits;
  int significand = (code & (one - 1)) + (exponent > 0 ? one : 0);
  float size = std::ldexp(float(significand),
                          std::max(exponent, 1) - bias - mantissaBits);
  return code & 0x80 ? -size : size;
}

/// Unlike those of Float8.h, this takes any code, infinities included.
float decodeByte(fb::DType dtype, uint8_t code) {
  using enum fb::DType;
  int magnitude = code & 0x7F;
  switch (dtype) {
  case E4M3:
    return magnitude == 0x7F ? NAN : decodeFloat8(code, 3, 7);
  case E5M2:
    return magnitude > 0x7C
               ? NAN
               : decodeFloat8(code, 2, 15) * (magnitude == 0x7C ? INFINITY : 1);
  case E4M3FNUZ:
    return code == 0x80 ? NAN : decodeFloat8(code, 3, 8);
  case E5M2FNUZ:
    return code == 0x80 ? NAN : decodeFloat8(code, 2, 16);
  case E8M0:
    return code == 0xFF ? NAN : std::ldexp(1.0F, code - 127);
  case I8:
    return int8_t(code);
  default:
    return code;
  }
}

class Dequantizer {
public:
  Dequantizer(const Quantization &quantization, const Array &codes,
              std::span<const Array> factors, const Array &values)
      : grid(quantization.grid), packing(quantization.packing), codes(codes),
        factors(factors), box(values.frame),
        next(reinterpret_cast<float *>(values.data)) {
    for (int code = 0; code < std::ssize(table); ++code)
      table[code] = !packing ? decodeByte(codes.dtype, code)
                    : packing.kind == FP8RT_PACKED_INT4
                        ? float(((code & 15) ^ 8) - 8)
                        : float(code & 15);
  }

  /// `byte` and `cell` are row-major positions over the outer dimensions.
  void visit(size_t dim, size_t byte, size_t cell, unsigned shift) {
    if (dim == box.dims())
      return emit(byte, cell, shift);
    const Division &division = grid.dims[dim];
    const Box &cells = factors[0].frame;
    unsigned isPacked = packing && packing.dim == dim;
    bool isLast = dim + 1 == box.dims();
    byte = byte * codes.frame.shape[dim] - codes.frame.offsets[dim];
    cell = cell * cells.shape[dim] - cells.offsets[dim];
    for (int64_t at = box.offsets[dim], inCell = division.cellOf(at);
         at < box.end(dim); ++inCell)
      for (int64_t end = std::min(box.end(dim), division.startOf(inCell + 1));
           at < end; ++at) {
        size_t inner = byte + (at >> isPacked);
        unsigned half = shift + 4 * (at & isPacked);
        if (isLast)
          emit(inner, cell + inCell, half);
        else
          visit(dim + 1, inner, cell + inCell, half);
      }
  }

private:
  void emit(size_t byte, size_t cell, unsigned shift) {
    if (cell != latestCell) {
      latestCell = cell;
      scale = factorAt(factors[0], cell);
      zeroPoint = factors.size() > 1 ? factorAt(factors[1], cell) : 0;
    }
    *next++ = (table[uint8_t(codes.data[byte]) >> shift] - zeroPoint) * scale;
  }

  const Grid &grid;
  Packing packing;
  const Array &codes;
  std::span<const Array> factors;
  const Box &box;
  std::array<float, 256> table;
  float *next;
  size_t latestCell = SIZE_MAX;
  float scale = 0, zeroPoint = 0;
};

} // namespace

float factorAt(const Array &factor, size_t index) {
  if (!isWideFloat(factor.dtype))
    return decodeByte(factor.dtype, uint8_t(factor.data[index]));
  float value;
  convert(reinterpret_cast<std::byte *>(&value), fb::DType::F32,
          factor.data + index * sizeOf(factor.dtype), factor.dtype, 1);
  return value;
}

Array dequantize(const Quantization &quantization, const Box &box,
                 const Array &codes, std::span<const Array> factors) {
  Array values = Array::allocate(fb::DType::F32, box);
  if (box.size() > 0)
    Dequantizer(quantization, codes, factors, values).visit(0, 0, 0, 0);
  return values;
}

} // namespace fp8::rt::checkpoint
