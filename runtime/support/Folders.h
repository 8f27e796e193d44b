//===- Folders.h - Finding, filling and replacing folders -------*- C++ -*-===//

#ifndef FP8RT_SUPPORT_FOLDERS_H
#define FP8RT_SUPPORT_FOLDERS_H

#include "support/File.h"

#include <vector>

namespace fp8::rt {

/// A link whose target is gone counts, so that opening it says what is wrong.
bool isListed(const std::filesystem::path &path);

/// None if it cannot be read.
std::vector<std::filesystem::path>
entriesOf(const std::filesystem::path &folder);

/// Absolute, with no links and no final slash.
std::filesystem::path resolve(const std::filesystem::path &path);

/// For writing. Throws Error if it exists.
Descriptor createFile(const std::filesystem::path &path);

/// Waits until a file or folder is on its disk.
void sync(const Descriptor &file);

/// Puts `draft` in the place of `folder`, which exists, and returns where that
/// is now. That takes one step, unless the file system cannot swap folders:
/// then `folder` first moves to `aside`.
std::filesystem::path replaceFolder(const std::filesystem::path &folder,
                                    const std::filesystem::path &draft,
                                    const std::filesystem::path &aside);

} // namespace fp8::rt

#endif // FP8RT_SUPPORT_FOLDERS_H
