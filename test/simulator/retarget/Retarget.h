//===- Retarget.h - From NVPTX's LLVM IR to the host's ----------*- C++ -*-===//

#ifndef FP8SIM_RETARGET_RETARGET_H
#define FP8SIM_RETARGET_RETARGET_H

#include "kernel/Abi.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"

namespace fp8::sim {

/// Builds the constants that kernel/Abi.h describes.
class Tables {
public:
  explicit Tables(llvm::Module &module);

  llvm::Constant *number(uint64_t value) const;
  llvm::Constant *string(llvm::StringRef text) const;
  llvm::Constant *record(llvm::ArrayRef<llvm::Constant *> fields) const;
  /// A pointer to `records`, laid one after another.
  llvm::GlobalVariable *array(llvm::ArrayRef<llvm::Constant *> records) const;

  /// The Import record for `name`.
  llvm::Constant *import(llvm::StringRef name);

  /// Calls the hook that lies `offset` bytes into Hooks.
  llvm::Value *callHook(llvm::IRBuilder<> &builder, size_t offset,
                        llvm::Type *result,
                        llvm::ArrayRef<llvm::Value *> arguments) const;

  /// Defines the ModuleInfo.
  void finish() const;

  llvm::Module &module;
  std::vector<llvm::Constant *> kernels, sharedVariables;

private:
  llvm::GlobalVariable *hooks;
  llvm::StringMap<llvm::Constant *> imports;
};

/// Lists the kernels, and gives each an entry that takes an array of arguments.
void describeKernels(Tables &tables);

/// Replaces each shared variable with a pointer into a region of its own.
void replaceSharedVariables(Tables &tables);

/// Sends accesses, fences and intrinsics to the simulator.
void instrument(llvm::Function &function, Tables &tables);

/// Ends the tool with a message.
[[noreturn]] void fail(const llvm::Twine &reason);

} // namespace fp8::sim

#endif // FP8SIM_RETARGET_RETARGET_H
