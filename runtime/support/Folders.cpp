//===- Folders.cpp - Finding, filling and replacing folders ---------------===//

#include "support/Folders.h"

#include "support/Context.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

namespace fp8::rt {

namespace fs = std::filesystem;

bool isListed(const fs::path &path) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(path, absent));
}

std::vector<fs::path> entriesOf(const fs::path &folder) {
  std::error_code error;
  std::vector<fs::path> entries;
  for (fs::directory_iterator at(folder, error), end; !error && at != end;
       at.increment(error))
    entries.push_back(*at);
  return entries;
}

fs::path resolve(const fs::path &path) {
  if (path.empty())
    throw Error("the path is empty");
  std::error_code error;
  fs::path full = fs::absolute(path, error);
  if (!error)
    full = fs::weakly_canonical(full, error);
  if (error)
    throw Error("{}", error.message());
  return full.has_filename() ? full : full.parent_path();
}

Descriptor createFile(const fs::path &path) {
  return Descriptor(
      open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
}

void sync(const Descriptor &file) {
  // Pipes, and the folders of some file systems, have nothing to sync.
  if (fsync(file.get()) != 0 && errno != EINVAL)
    throw Error("{}", systemError());
}

fs::path replaceFolder(const fs::path &folder, const fs::path &draft,
                       const fs::path &aside) {
  const char *from = draft.c_str(), *to = folder.c_str();
  if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_EXCHANGE) == 0)
    return draft;
  // NFS and Lustre cannot swap.
  if ((errno != EINVAL && errno != ENOSYS && errno != EOPNOTSUPP) ||
      rename(to, aside.c_str()) != 0)
    throw Error("{}", systemError());
  if (rename(from, to) == 0)
    return aside;
  std::string cause = systemError();
  rename(aside.c_str(), to);
  throw Error("{}", cause);
}

} // namespace fp8::rt
