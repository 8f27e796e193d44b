//===- Backend.h - The use of LLVM that both targets share ------*- C++ -*-===//

#ifndef FP8_LIB_CODEGEN_BACKEND_H
#define FP8_LIB_CODEGEN_BACKEND_H

#include "fp8/Codegen.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace mlir::fp8 {

/// A module around a copy of `kernels`, which the passes that `lower` adds have
/// brought to the LLVM dialect. Null after an error.
OwningOpRef<ModuleOp> lowerKernels(Operation *kernels,
                                   function_ref<void(OpPassManager &)> lower);

/// Compiles for one kind of processor.
class Backend {
public:
  Backend(StringRef triple, StringRef processor, StringRef features);

  /// Translates `lowered`, and tells LLVM the size and alignment of the buffers
  /// that `kernels` take, and that they do not overlap.
  std::unique_ptr<llvm::Module> translate(ModuleOp lowered, Operation *kernels);

  /// Optimizes `module`, and emits it as an object file or as assembly.
  Binary compile(llvm::Module &module, StringRef isa,
                 llvm::CodeGenFileType type);

private:
  llvm::LLVMContext context;
  std::unique_ptr<llvm::TargetMachine> machine;
};

} // namespace mlir::fp8

#endif // FP8_LIB_CODEGEN_BACKEND_H
