//===- ReadInput.h - From a user's file to a module -------------*- C++ -*-===//

#ifndef FP8_LIB_PIPELINES_READINPUT_H
#define FP8_LIB_PIPELINES_READINPUT_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/SourceMgr.h"

namespace mlir::fp8 {

/// Reads text or bytecode, from standard input if `path` is "-". Drops a
/// byte-order mark, and refuses text whose brackets or shapes the parser cannot
/// bear.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> readSource(StringRef path);

/// Parses that. Reports an error and returns null unless it is a module with an
/// entry named main.
OwningOpRef<ModuleOp> readInput(StringRef path, llvm::SourceMgr &sources,
                                MLIRContext *context);

} // namespace mlir::fp8

#endif // FP8_LIB_PIPELINES_READINPUT_H
