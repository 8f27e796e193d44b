//===- Codegen.h - From mapped kernels to machine code ----------*- C++ -*-===//

#ifndef FP8_CODEGEN_H
#define FP8_CODEGEN_H

#include "fp8/Dialect/Options.h"

namespace mlir::fp8 {

/// All of a program's kernels, for one instruction set.
struct Binary {
  std::string isa;
  /// A shared object, or PTX.
  std::string code;
  /// The optimized LLVM IR that `code` was generated from.
  std::string llvmIr;
};

/// Both leave `kernels`, the program's kernel module, as it is.
FailureOr<SmallVector<Binary>> generateCpuCode(Operation *kernels);
FailureOr<SmallVector<Binary>> generateGpuCode(Operation *kernels,
                                               Target target);

/// Registers what the two need to lower and translate kernels.
void registerCodegenDialects(DialectRegistry &registry);

} // namespace mlir::fp8

#endif // FP8_CODEGEN_H
