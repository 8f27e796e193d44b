//===- ReportPage.h - The report as a web page ------------------*- C++ -*-===//

#ifndef FP8_PIPELINES_REPORTPAGE_H
#define FP8_PIPELINES_REPORTPAGE_H

#include "llvm/ADT/StringRef.h"

#include <string>

namespace mlir::fp8 {

/// One HTML file that shows the report `json`, and loads nothing else.
std::string writeReportPage(llvm::StringRef json);

} // namespace mlir::fp8

#endif // FP8_PIPELINES_REPORTPAGE_H
