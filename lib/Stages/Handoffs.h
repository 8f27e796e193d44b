//===- Handoffs.h - Brings an op's operands to its stage --------*- C++ -*-===//

#ifndef FP8_LIB_STAGES_HANDOFFS_H
#define FP8_LIB_STAGES_HANDOFFS_H

#include "fp8/Dialect/Stages.h"

namespace mlir::fp8 {

/// Takes a function's ops in order, and hands each tensor to a stage once.
class Handoffs {
public:
  /// Makes `op` read, in place of each operand with another home than `stage`,
  /// its copy there.
  void bringOperands(Operation *op, int64_t stage);

  /// The same for one operand, which stage `from` is to compute.
  void bring(OpOperand &operand, Operation *user, int64_t from, int64_t to);

  Homes homes;

private:
  DenseMap<std::pair<Value, int64_t>, Value> copies;
};

} // namespace mlir::fp8

#endif // FP8_LIB_STAGES_HANDOFFS_H
