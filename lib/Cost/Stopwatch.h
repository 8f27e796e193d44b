//===- Stopwatch.h - How long a step should take ----------------*- C++ -*-===//

#ifndef FP8_LIB_COST_STOPWATCH_H
#define FP8_LIB_COST_STOPWATCH_H

#include "Cost/Machine.h"
#include "fp8/Dialect/Program.h"

namespace mlir::fp8 {

/// The arithmetic of a matmul or an attention, or of their gradients; else 0.
double countFlops(Operation *op);

/// The size of all `tensors`.
double countBytes(ValueRange tensors);

class Stopwatch {
public:
  Stopwatch(ModuleOp module, const Machine &machine)
      : machine(machine), mesh(Mesh::of(module)) {}

  /// The estimated seconds of a step on its own stream; 0 for any other op.
  double time(Operation *op);

  /// The bytes that a step of the compute stream reads and writes.
  double countTraffic(Operation *op);

  const Machine &machine;

private:
  struct Work {
    double scalarOps = 0, bytes = 0;
  };

  Work weigh(LaunchOp launch);
  double timeCollective(CollectiveOpInterface op) const;

  Mesh mesh;
  SymbolTableCollection symbols;
  DenseMap<Attribute, Work> kernels;
};

} // namespace mlir::fp8

#endif // FP8_LIB_COST_STOPWATCH_H
