//===- IndexSpace.h - Index arithmetic over a kernel's loops ----*- C++ -*-===//
//
// Kernels address tensors by flat offset, as affine expressions of their loop
// variables. Knowing the variables' ranges lets most divisions cancel: element
// 32 * row + lane of a [256, 32] tensor is [row, lane].
//
//===----------------------------------------------------------------------===//

#ifndef FP8_LIB_FUSION_INDEXSPACE_H
#define FP8_LIB_FUSION_INDEXSPACE_H

#include "fp8/Dialect/Builders.h"

namespace mlir::fp8 {

using Indices = SmallVector<AffineExpr>;

class IndexSpace {
public:
  static constexpr unsigned kRow = 0, kLane = 1;

  /// Further variables count the iterations of serial loops.
  IndexSpace(MLIRContext *context, int64_t rows, int64_t lanes)
      : context(context), extents{rows, lanes} {}

  /// A variable of one value is the constant 0.
  AffineExpr get(unsigned variable) const;
  AffineExpr add(int64_t extent);
  void dropLast() { extents.pop_back(); }
  int64_t getExtent(unsigned variable) const { return extents[variable]; }

  Indices delinearize(AffineExpr offset, ArrayRef<int64_t> shape) const;
  AffineExpr linearize(ArrayRef<AffineExpr> indices,
                       ArrayRef<int64_t> shape) const;

  /// The results of `map` at `loops`.
  Indices apply(AffineMap map, ArrayRef<AffineExpr> loops) const;

  /// Whether consecutive lanes are a constant distance apart.
  static bool isLinearInLanes(AffineExpr index);

  /// For an offset that is strided along lanes: the size of the aligned groups
  /// of rows along which it is contiguous. Otherwise 1.
  int64_t getRowGroup(AffineExpr offset) const;

  Value emit(LocBuilder &b, AffineExpr index, ValueRange variables) const;

private:
  std::pair<AffineExpr, AffineExpr> divide(AffineExpr index,
                                           int64_t divisor) const;

  MLIRContext *context;
  SmallVector<int64_t> extents;
};

} // namespace mlir::fp8

#endif // FP8_LIB_FUSION_INDEXSPACE_H
