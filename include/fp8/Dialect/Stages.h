//===- Stages.h - Which pipeline stage computes a tensor --------*- C++ -*-===//
//
// No op is marked with a stage. A tensor has a *home* if it derives from a
// layer or from an `fp8.handoff`. Any other, such as a mask or a weight's
// codes, is computed on each stage that needs it.
//
//===----------------------------------------------------------------------===//

#ifndef FP8_DIALECT_STAGES_H
#define FP8_DIALECT_STAGES_H

#include "fp8/Dialect/Analysis.h"

namespace mlir::fp8 {

/// The mesh axis along which a model's stages lie.
constexpr StringLiteral kStageAxis = "pp";

/// How many stages the module has been cut into; 1 if it has not.
int64_t getStageCount(ModuleOp module);

/// The stage that a function serves, once stages have their own.
std::optional<int64_t> getStage(func::FuncOp func);

/// Whether `op` is an embedding, or the forward product of a linear layer.
bool isForwardLayer(Operation *op);

/// A microbatch's way through a stage, in one direction.
struct Turn {
  int64_t microbatch;
  bool isBackward;

  bool operator==(const Turn &) const = default;
};

/// It is kept in an op's location, which all that replaces the op inherits.
void setTurn(Operation *op, Turn turn);
std::optional<Turn> getTurn(Operation *op);

class Homes {
public:
  Homes() = default;
  explicit Homes(func::FuncOp func);

  /// Finds the home of `op`, whose operands have been added. A layer that reads
  /// nothing with a home is on stage 0. Where operands disagree, the last of
  /// the largest stays in place: a gradient, and not the scalar that clips it.
  std::optional<int64_t> add(Operation *op);
  void set(Operation *op, int64_t stage) { stages[op] = stage; }

  std::optional<int64_t> of(Operation *op) const;
  std::optional<int64_t> of(Value value) const {
    return of(value.getDefiningOp());
  }

private:
  DenseMap<Operation *, int64_t> stages;
};

} // namespace mlir::fp8

#endif // FP8_DIALECT_STAGES_H
