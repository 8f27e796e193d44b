//===- Operands.h - From a step's matrices to the kernels' ------*- C++ -*-===//

#ifndef FP8RT_CPU_GEMM_OPERANDS_H
#define FP8RT_CPU_GEMM_OPERANDS_H

#include "cpu/gemm/Kernels.h"
#include "program_generated.h"

namespace fp8::rt::gemm {

struct Element {
  Format format;
  size_t bits;
  bool isSigned = true;
};

/// Both throw Error, naming the `role`, for any other type.
Element floatOf(fb::DType dtype, const char *role);
Element floatOrIntegerOf(fb::DType dtype, const char *role);

PackedLayout packedLayout(Element element, size_t rows, size_t depth);

enum class Side { Left, Right };

/// One operand of a batch of products.
class BatchedOperand {
public:
  /// Throws Error if the kernels cannot take `matrix` on that side.
  BatchedOperand(const fb::Matrix &matrix, size_t rows, size_t depth,
                 Side side);

  /// The operand of product `index`. `scales` and `zeroPoints` may be null.
  Operand at(size_t index, const void *data, const void *scales,
             const void *zeroPoints = nullptr) const;

  PackedLayout getLayout() const { return layout; }

private:
  void layOutScales(const fb::Matrix &matrix);

  Element element;
  size_t rows, depth;
  size_t bytes;
  PackedLayout layout{};
  ScaleLayout scaleLayout{};
  size_t scaleCount = 0;
  bool hasPow2Scales;
};

} // namespace fp8::rt::gemm

#endif // FP8RT_CPU_GEMM_OPERANDS_H
