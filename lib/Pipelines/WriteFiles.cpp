//===- WriteFiles.cpp - Files that appear whole, or not at all ------------===//
//
// llvm::writeToOutput will not do: it keeps a file that a full disk cut short,
// and takes each % in a path for a place to put a random digit.
//
//===----------------------------------------------------------------------===//

#include "Pipelines/WriteFiles.h"
#include "mlir/IR/Diagnostics.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/ToolOutputFile.h"

namespace mlir::fp8 {

namespace fs = llvm::sys::fs;

static bool isReplaceable(StringRef path) {
  return path != "-" && (!fs::exists(path) || fs::is_regular_file(path));
}

static std::error_code writeAll(llvm::raw_fd_ostream &stream,
                                StringRef contents) {
  stream << contents;
  stream.flush();
  std::error_code error = stream.error();
  stream.clear_error();
  return error;
}

LogicalResult writeFiles(ArrayRef<OutputFile> files, MLIRContext *context) {
  auto refuse = [&](StringRef path, std::error_code error) {
    return emitError(UnknownLoc::get(context))
           << "cannot write '" << path << "': " << error.message();
  };

  // A draft removes itself on any way out, a signal included.
  SmallVector<std::pair<std::unique_ptr<llvm::ToolOutputFile>, std::string>>
      drafts;
  SmallVector<const OutputFile *> streams;
  for (const OutputFile &file : files) {
    if (!isReplaceable(file.path)) {
      streams.push_back(&file);
      continue;
    }
    // An older file keeps its permissions, and a link its place.
    SmallString<128> real;
    std::string path =
        fs::real_path(file.path, real) ? file.path : real.c_str();
    unsigned mode = 0666;
    if (llvm::ErrorOr<fs::perms> older = fs::getPermissions(path))
      mode = *older;
    std::string name = path + ".temp-" +
                       llvm::utohexstr(llvm::sys::Process::GetRandomNumber());
    int descriptor = -1;
    if (std::error_code error = fs::openFileForWrite(
            name, descriptor, fs::CD_CreateNew, fs::OF_None, mode))
      return refuse(file.path, error);
    drafts.emplace_back(
        std::make_unique<llvm::ToolOutputFile>(name, descriptor), path);
    if (std::error_code error =
            writeAll(drafts.back().first->os(), file.contents))
      return refuse(file.path, error);
  }

  for (const OutputFile *file : streams) {
    std::error_code error;
    llvm::raw_fd_ostream stream(file->path, error);
    if (!error)
      error = writeAll(stream, file->contents);
    if (error)
      return refuse(file->path, error);
  }
  for (auto &[draft, path] : drafts)
    if (std::error_code error = fs::rename(draft->getFilename(), path))
      return refuse(path, error);
  return success();
}

} // namespace mlir::fp8
