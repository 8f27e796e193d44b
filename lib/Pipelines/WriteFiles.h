//===- WriteFiles.h - Files that appear whole, or not at all ----*- C++ -*-===//

#ifndef FP8_LIB_PIPELINES_WRITEFILES_H
#define FP8_LIB_PIPELINES_WRITEFILES_H

#include "mlir/IR/MLIRContext.h"

namespace mlir::fp8 {

struct OutputFile {
  /// "-" is standard output.
  std::string path;
  std::string contents;
};

/// No older file is replaced until all of `files` have been written. A pipe or
/// a device is written to, and stays what it is.
LogicalResult writeFiles(ArrayRef<OutputFile> files, MLIRContext *context);

} // namespace mlir::fp8

#endif // FP8_LIB_PIPELINES_WRITEFILES_H
