//===- ReadInput.cpp - From a user's file to a module ---------------------===//

#include "Pipelines/ReadInput.h"
#include "fp8/Dialect/Program.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Parser/Parser.h"

namespace mlir::fp8 {
namespace {

/// MLIR's parser recurses at each bracket, and has no limit but the stack.
constexpr int kMaxNesting = 256;

/// The first bracket that lies too deep, or null.
const char *findDeepBracket(StringRef text) {
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    StringRef rest = text.substr(at);
    if (rest.starts_with("//")) {
      at += rest.take_until([](char c) { return c == '\n'; }).size();
    } else if (rest.front() == '"') {
      for (++at; at < text.size() && text[at] != '"'; ++at)
        at += text[at] == '\\';
    } else if (rest.starts_with("->") || rest.starts_with("<=") ||
               rest.starts_with(">=")) {
      ++at;
    } else if (StringRef(")]}>").contains(rest.front())) {
      --depth;
    } else if (StringRef("([{<").contains(rest.front()) &&
               ++depth > kMaxNesting) {
      return rest.data();
    }
  }
  return nullptr;
}

LogicalResult checkNesting(const llvm::SourceMgr &sources,
                           MLIRContext *context) {
  const llvm::MemoryBuffer *file =
      sources.getMemoryBuffer(sources.getMainFileID());
  const char *bracket =
      isBytecode(*file) ? nullptr : findDeepBracket(file->getBuffer());
  if (!bracket)
    return success();
  // Not a location, which would print the line: it may be megabytes long.
  auto [line, column] =
      sources.getLineAndColumn(SMLoc::getFromPointer(bracket));
  return emitError(UnknownLoc::get(context))
         << file->getBufferIdentifier() << ":" << line << ":" << column
         << ": brackets are nested more than " << kMaxNesting << " deep";
}

} // namespace

OwningOpRef<ModuleOp> readInput(StringRef path, llvm::SourceMgr &sources,
                                MLIRContext *context) {
  Location nowhere = UnknownLoc::get(context);
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(path);
  if (!file) {
    emitError(nowhere) << "cannot read '" << path
                       << "': " << file.getError().message();
    return nullptr;
  }
  StringRef text = (*file)->getBuffer();
  text.consume_front("\xEF\xBB\xBF");
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(
                                 text, (*file)->getBufferIdentifier()),
                             SMLoc());
  if (failed(checkNesting(sources, context)))
    return nullptr;

  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(sources, context);
  if (module &&
      llvm::none_of(module->getOps<func::FuncOp>(), [](func::FuncOp func) {
        return func.isPublic() && getEntryName(func) == "main";
      })) {
    emitError(nowhere) << "'" << path << "' has no public func.func @main";
    return nullptr;
  }
  return module;
}

} // namespace mlir::fp8
