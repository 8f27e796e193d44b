//===- ReportPage.cpp - The report as a web page --------------------------===//

#include "Pipelines/ReportPage.h"

#include "llvm/ADT/StringMap.h"

namespace mlir::fp8 {

/// Only a "<" can end a script element, or change where it ends. JSON has one
/// only in a string, where an escape means the same.
static std::string escapeForScript(llvm::StringRef json) {
  std::string escaped;
  for (char character : json)
    if (character == '<')
      escaped += "\\u003c";
    else
      escaped += character;
  return escaped;
}

std::string writeReportPage(llvm::StringRef json) {
  std::string report = escapeForScript(json);
  const llvm::StringMap<llvm::StringRef> parts = {{"report", report},
                                                  {
                                                      "Report.css",
#include "fp8/Report.css.inc"
                                                  },
                                                  {
                                                      "Report.js",
#include "fp8/Report.js.inc"
                                                  },
                                                  {
                                                      "ReportCharts.js",
#include "fp8/ReportCharts.js.inc"
                                                  },
                                                  {
                                                      "ReportTables.js",
#include "fp8/ReportTables.js.inc"
                                                  }};
  llvm::StringRef rest =
#include "fp8/Report.html.inc"
      ;

  // In one pass, so that no part is searched for {{names}}.
  std::string page;
  while (rest.contains("{{")) {
    auto [text, marked] = rest.split("{{");
    auto [name, after] = marked.split("}}");
    page.append(text).append(parts.at(name));
    rest = after;
  }
  return page.append(rest);
}

} // namespace mlir::fp8
