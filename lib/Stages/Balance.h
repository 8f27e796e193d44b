//===- Balance.h - Cuts a row of layers into even stages --------*- C++ -*-===//

#ifndef FP8_LIB_STAGES_BALANCE_H
#define FP8_LIB_STAGES_BALANCE_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/SmallVector.h"

namespace mlir::fp8 {

struct LayerLoad {
  int64_t cost;
  /// How many tensors a cut just before this layer would send.
  int64_t crossing;
};

/// The index of the first layer of each stage after stage 0. There must be a
/// layer for each stage.
SmallVector<size_t> balanceStages(ArrayRef<LayerLoad> layers, size_t stages);

} // namespace mlir::fp8

#endif // FP8_LIB_STAGES_BALANCE_H
