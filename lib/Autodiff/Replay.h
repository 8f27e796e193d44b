//===- Replay.h - A new generic over a forward op's loops -------*- C++ -*-===//

#ifndef FP8_LIB_AUTODIFF_REPLAY_H
#define FP8_LIB_AUTODIFF_REPLAY_H

#include "Autodiff/Derivatives.h"
#include "Autodiff/Tape.h"

namespace mlir::fp8 {

/// Writes a body first, and then the generic around it. So that generic has as
/// operands, and the tape keeps, only the tensors that the body came to need.
class Replay {
public:
  /// Runs the first `numLoops` loops of `op`; by default, all.
  Replay(linalg::LinalgOp op, Tape &tape,
         std::optional<unsigned> numLoops = {});

  LocBuilder &getBuilder() { return b; }

  /// The current element of a tensor of the backward pass.
  Real read(Value tensor, AffineMap map);

  /// What a value of the forward body is in the current iteration.
  Value replay(Value scalar);

  /// A tensor with a dimension for each of `loops`, which holds `element`
  /// folded over all other loops.
  Value finish(Value element, ArrayRef<unsigned> loops,
               arith::AtomicRMWKind fold = arith::AtomicRMWKind::addf);

private:
  Value compute(Value scalar);

  linalg::LinalgOp op;
  Tape &tape;
  SmallVector<int64_t> extents;
  Block body;
  LocBuilder b;
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  IRMapping replayed;
};

} // namespace mlir::fp8

#endif // FP8_LIB_AUTODIFF_REPLAY_H
