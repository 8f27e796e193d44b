//===- Machine.h - What the cost model knows of hardware --------*- C++ -*-===//

#ifndef FP8_LIB_COST_MACHINE_H
#define FP8_LIB_COST_MACHINE_H

#include "fp8/Dialect/Mesh.h"
#include "fp8/Dialect/Options.h"

namespace mlir::fp8 {

/// One rank. Rates are for each second, and times in seconds.
struct Machine {
  static const Machine &of(Target target);

  /// `operand` is the wider of the two element types.
  double timeProduct(double flops, double bytes, Type operand) const;
  double timeKernel(double scalarOps, double bytes) const;
  /// `bytes` leave each rank, for others among `span` neighbouring ranks.
  double timeTransfer(double bytes, int64_t span) const;

  StringLiteral target, name;
  double float8Flops, halfFlops, floatFlops, scalarOps;
  double memoryRate, launchTime;
  /// Within a host, and between hosts.
  double nearRate, farRate, linkTime;
  int64_t ranksPerHost, memoryBytes;
  /// Whether collectives run beside compute.
  bool overlaps;
};

/// How many neighbouring ranks it takes to hold one group along `axis`.
int64_t getSpan(const Mesh &mesh, StringRef axis);

} // namespace mlir::fp8

#endif // FP8_LIB_COST_MACHINE_H
