//===- Derivatives.h - The chain rule for scalar ops ------------*- C++ -*-===//

#ifndef FP8_LIB_AUTODIFF_DERIVATIVES_H
#define FP8_LIB_AUTODIFF_DERIVATIVES_H

#include "Autodiff/Real.h"

namespace mlir::fp8 {

/// Whether the result of `op` is a float that varies smoothly with an operand.
bool passesGradient(Operation *op);

/// Whether `op` gives each element's gradient to one operand, and 0 to others.
bool isChoice(Operation *op);

/// The gradient of `operand`, given that of its op's result, which is null for
/// an op that is unknown. `forward` gives a value as the forward pass had it.
/// Arithmetic is in `wide`; what needs none keeps the type of `g`.
///
/// A gradient of 0 stays 0 through a function of the math dialect, even where
/// its slope is not finite: that is how a sigmoid saturates. With `isChosen`,
/// which says that `g` has passed a choice, that holds for all ops.
Real applyChainRule(OpOperand &operand, Real g, bool isChosen, Type wide,
                    function_ref<Value(Value)> forward);

} // namespace mlir::fp8

#endif // FP8_LIB_AUTODIFF_DERIVATIVES_H
