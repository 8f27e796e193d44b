//===- ReadInput.h - From a user's file to a module -------------*- C++ -*-===//

#ifndef FP8_LIB_PIPELINES_READINPUT_H
#define FP8_LIB_PIPELINES_READINPUT_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/SourceMgr.h"

namespace mlir::fp8 {

/// Reads text or bytecode, from standard input if `path` is "-". Reports an
/// error and returns null unless that is a module with an entry named main.
OwningOpRef<ModuleOp> readInput(StringRef path, llvm::SourceMgr &sources,
                                MLIRContext *context);

} // namespace mlir::fp8

#endif // FP8_LIB_PIPELINES_READINPUT_H
