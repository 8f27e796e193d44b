//===- Kernels.h - What the GEMM needs of an instruction set ----*- C++ -*-===//
//
// Blocked.cpp checks a product and cuts its result into blocks. Kernels.cpp,
// compiled once for each instruction set, computes a block.
//
// This header holds data only. An inline function here would be compiled for
// every instruction set, and the linker might keep the one that the CPU lacks.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_CPU_GEMM_KERNELS_H
#define FP8RT_CPU_GEMM_KERNELS_H

#include <cstddef>

namespace fp8::rt::gemm {

enum class Format {
  F32,
  F16,
  BF16,
  E4M3,
  E5M2,
  E4M3FNUZ,
  E5M2FNUZ,
  Int8,
  Int4
};

struct Interval {
  size_t begin, size;
};

/// The rows whose scales lie together in the schema's `Panels` layout.
constexpr size_t bandRows = 32;

/// Block b of row r has the scale, and the zero point, whose index is
///   r / bandRows * bandStride + r % bandRows * rowStride + b * blockStride.
struct ScaleLayout {
  /// 0 if a row is one block.
  size_t blockDepth;
  size_t bandStride, rowStride, blockStride;
};

/// A [rows, depth] matrix. Integers that are not packed take a byte each.
struct Operand {
  Format format;
  /// Of integers, and of their zero points.
  bool isSigned;
  size_t rows, depth;
  const std::byte *data;
  const float *scales;
  /// Null if there are none.
  const std::byte *zeroPoints;
  ScaleLayout scaleLayout;
  bool hasPow2Scales;
};

/// A packed matrix is cut into panels of a few rows, each stored depth-major
/// and padded with zeros. One float for each row follows the last panel: the
/// factor that the row's sums lack (see Decode.h).
struct PackedLayout {
  /// The bytes of one padded row; 0 if the matrix is not packed.
  size_t rowBytes;
  size_t factorsOffset;
};

struct Product {
  Operand lhs, rhs;
  PackedLayout rhsLayout;
  Format resultFormat;
  /// Null if there is none.
  const std::byte *bias;
  std::byte *result;
};

struct Kernels {
  /// A block starts on a multiple of the granules, and fits within the maxima.
  size_t rowGranule, columnGranule;
  size_t maxRows, maxColumns;
  /// One thread's scratch memory, which starts on a page.
  size_t scratchBytes;

  /// Computes one block of the result, over the whole depth.
  void (*multiply)(const Product &product, Interval rows, Interval columns,
                   std::byte *scratch);
  /// Packs the panels of `rows`, which starts on a multiple of columnGranule.
  void (*pack)(const Operand &matrix, Interval rows, PackedLayout layout,
               std::byte *packed);
};

namespace avx2 {
extern const Kernels kernels;
} // namespace avx2
namespace avx512 {
extern const Kernels kernels;
} // namespace avx512
namespace avx512bf16 {
extern const Kernels kernels;
} // namespace avx512bf16

} // namespace fp8::rt::gemm

#endif // FP8RT_CPU_GEMM_KERNELS_H
