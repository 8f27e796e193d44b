//===- ReadInput.cpp - From a user's file to a module ---------------------===//

#include "Pipelines/ReadInput.h"
#include "fp8/Dialect/Program.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Parser/Parser.h"

namespace mlir::fp8 {
namespace {

/// MLIR's parser recurses at each bracket, and has no limit but the stack.
constexpr int kMaxNesting = 256;
/// Far above the stages' own limit, whose error can name the op.
constexpr size_t kMaxParsedDims = 256;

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

/// The first shape that is too long to parse, or null. At each dimension, the
/// parser scans all the later ones.
const char *findLongShape(StringRef text) {
  for (StringRef rest = text; !rest.empty();) {
    rest = rest.split('<').second;
    StringRef shape = rest.take_while(llvm::isAlnum);
    if (shape.count('x') > kMaxParsedDims)
      return shape.data();
  }
  return nullptr;
}

llvm::Error refuseAt(llvm::MemoryBufferRef file, const char *place,
                     const Twine &fault) {
  // Not a diagnostic, which would print the line: it may be megabytes long.
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(file), SMLoc());
  auto [line, column] = sources.getLineAndColumn(SMLoc::getFromPointer(place));
  return llvm::createStringError(file.getBufferIdentifier() + ":" +
                                 Twine(line) + ":" + Twine(column) + ": " +
                                 fault);
}

llvm::Error checkText(llvm::MemoryBufferRef file) {
  if (isBytecode(file))
    return llvm::Error::success();
  if (const char *bracket = findDeepBracket(file.getBuffer()))
    return refuseAt(file, bracket,
                    "brackets are nested more than " + Twine(kMaxNesting) +
                        " deep");
  if (const char *shape = findLongShape(file.getBuffer()))
    return refuseAt(file, shape,
                    "a shape has more than " + Twine(kMaxParsedDims) +
                        " dimensions");
  return llvm::Error::success();
}

} // namespace

llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> readSource(StringRef path) {
  auto read = llvm::MemoryBuffer::getFileOrSTDIN(path);
  if (!read)
    return llvm::createStringError("cannot read '" + path +
                                   "': " + read.getError().message());
  std::unique_ptr<llvm::MemoryBuffer> file = std::move(*read);
  if (StringRef text = file->getBuffer(); text.consume_front("\xEF\xBB\xBF"))
    file =
        llvm::MemoryBuffer::getMemBufferCopy(text, file->getBufferIdentifier());
  if (llvm::Error error = checkText(*file))
    return error;
  return file;
}

OwningOpRef<ModuleOp> readInput(StringRef path, llvm::SourceMgr &sources,
                                MLIRContext *context) {
  Location nowhere = UnknownLoc::get(context);
  auto file = readSource(path);
  if (!file) {
    emitError(nowhere, llvm::toString(file.takeError()));
    return nullptr;
  }
  sources.AddNewSourceBuffer(std::move(*file), SMLoc());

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
