//===- Passes.h - All passes ------------------------------------*- C++ -*-===//

#ifndef FP8_PASSES_H
#define FP8_PASSES_H

#include "fp8/Dialect/Ops.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::fp8 {

#define GEN_PASS_DECL
#include "fp8/Passes.h.inc"

/// Attaches the rules that `fp8-differentiate` calls.
void registerGradientRules(DialectRegistry &registry);

} // namespace mlir::fp8

#endif // FP8_PASSES_H
