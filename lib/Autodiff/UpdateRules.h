//===- UpdateRules.h - What each optimizer does to one element --*- C++ -*-===//

#ifndef FP8_LIB_AUTODIFF_UPDATERULES_H
#define FP8_LIB_AUTODIFF_UPDATERULES_H

#include "fp8/Dialect/Builders.h"

namespace mlir::fp8 {

/// An optimizer, as two pieces of scalar code.
struct UpdateRule {
  using Code = SmallVector<Value> (*)(LocBuilder &, ValueRange, ValueRange);

  StringLiteral name;
  /// The names of its hyperparameters, and of its state for each weight.
  ArrayRef<StringLiteral> settings, moments;
  /// From a group's settings and the step's number, counted from 1, to the
  /// factors that all elements share. All are f64.
  Code derive;
  /// From those factors and an element's gradient, weight and moments, to its
  /// next weight and moments.
  Code update;
};

/// Null, after an error that lists the optimizers, if none has that name.
const UpdateRule *findUpdateRule(StringRef name, Location loc);

} // namespace mlir::fp8

#endif // FP8_LIB_AUTODIFF_UPDATERULES_H
