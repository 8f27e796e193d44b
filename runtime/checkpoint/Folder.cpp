//===- Folder.cpp - Replacing a checkpoint in one step --------------------===//

#include "checkpoint/Folder.h"

#include "checkpoint/Manifest.h"
#include "support/Context.h"
#include "support/Limits.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

namespace fp8::rt::checkpoint {

namespace fs = std::filesystem;

static int openFolder(const fs::path &path) {
  return open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/// If not, it is ours now, where the file system has locks.
static bool isLockedByAnother(const Descriptor &folder) {
  return flock(folder.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

static fs::path beside(const fs::path &folder, std::string_view suffix) {
  return folder.parent_path() /
         fmt::format(".{}.{}", folder.filename().string(), suffix);
}

static fs::path previousOf(const fs::path &folder) {
  return beside(folder, "previous");
}

std::string shardName(unsigned rank, size_t index, size_t count) {
  return fmt::format("shard-{:05}-model-{:05}-of-{:05}.safetensors", rank + 1,
                     index + 1, count);
}

bool isShardName(std::string_view name) {
  return name.starts_with("shard-") && name.ends_with(".safetensors") &&
         name.find("-model-") != std::string_view::npos;
}

fs::path locate(const fs::path &folder) {
  std::error_code error;
  bool isVacant = !isListed(folder) || (fs::is_directory(folder, error) &&
                                        fs::is_empty(folder, error));
  return isVacant && isListed(previousOf(folder)) ? previousOf(folder) : folder;
}

static bool holdsCheckpoint(const fs::path &folder,
                            std::span<const fs::path> entries) {
  for (const fs::path &entry : entries)
    if (isShardName(entry.filename().string()))
      return true;
  std::error_code absent;
  if (!fs::is_regular_file(folder / manifestName, absent))
    return false;
  MappedFile manifest(folder / manifestName);
  return asText(manifest.bytes())
             .substr(0, maxManifestBytes)
             .find(formatName) != std::string_view::npos;
}

bool holdsCheckpoint(const fs::path &folder) {
  return holdsCheckpoint(folder, entriesOf(folder));
}

void checkDestination(const fs::path &folder) {
  fs::path above = folder.parent_path();
  while (!isListed(above))
    above = above.parent_path();
  if (access((above / ".").c_str(), W_OK | X_OK) != 0)
    throw Error("cannot write in '{}': {}", above.string(), systemError());
  if (!isListed(folder))
    return;

  struct stat ours{}, parents{};
  if (lstat(folder.c_str(), &ours) != 0 || !S_ISDIR(ours.st_mode))
    throw Error("it exists, and is not a folder");
  if (access(folder.c_str(), R_OK | X_OK) != 0)
    throw Error("{}", systemError());
  if (std::vector<fs::path> entries = entriesOf(folder);
      !entries.empty() && !holdsCheckpoint(folder, entries))
    throw Error("the folder is not empty, and holds no checkpoint");
  std::error_code error;
  bool isMounted =
      stat(above.c_str(), &parents) == 0 && parents.st_dev != ours.st_dev;
  if (isMounted || fs::equivalent(folder, ".", error))
    throw Error("a save replaces its folder, and cannot replace {}; name a "
                "folder within it",
                isMounted ? "a mount point" : "the working directory");
}

fs::path Draft::pathOf(const fs::path &folder, std::string_view token) {
  return beside(folder, fmt::format("saving-{}", token));
}

Draft::Draft(fs::path destination) : folder(std::move(destination)) {
  checkDestination(folder);
  if (fs::path found = locate(folder);
      found != folder && rename(found.c_str(), folder.c_str()) != 0)
    throw Error("cannot move '{}' back: {}", found.string(), systemError());
  sweep();
  do {
    name = uniqueToken();
    path = pathOf(folder, name);
  } while (!within(fmt::format("cannot make '{}'", path.string()),
                   [&] { return create(); }));
  if (struct stat old{}; stat(folder.c_str(), &old) == 0)
    fchmod(opened->get(), (old.st_mode & ALLPERMS) | S_IRWXU);
}

/// False if another save has swept the new folder away before we could lock it.
bool Draft::create() {
  std::error_code error;
  if (fs::create_directories(path, error); error)
    throw Error("{}", error.message());
  int number = openFolder(path);
  if (number < 0 && errno == ENOENT)
    return false;
  return !isLockedByAnother(opened.emplace(number)) && isListed(path);
}

Draft::~Draft() {
  discard(path);
  if (locate(folder) == folder)
    discard(previousOf(folder));
}

void Draft::sweep() const {
  discard(previousOf(folder));
  std::string prefix = pathOf(folder, "");
  size_t length = prefix.size() + uniqueToken().size();
  for (const fs::path &entry : entriesOf(folder.parent_path())) {
    if (!entry.native().starts_with(prefix) || entry.native().size() != length)
      continue;
    int number = openFolder(entry);
    if (number < 0)
      continue;
    if (Descriptor draft(number); !isLockedByAnother(draft))
      discard(entry);
  }
}

/// What it cannot remove is left for the next save.
void Draft::discard(const fs::path &old) const {
  // Locks may not reach other hosts. Under a new name, a draft that is alive
  // after all cannot be committed with half of its files.
  fs::path doomed = pathOf(folder, uniqueToken());
  std::error_code error;
  if (!fs::is_directory(fs::symlink_status(old, error)) ||
      rename(old.c_str(), doomed.c_str()) != 0)
    return;
  std::vector<fs::path> ours;
  for (const fs::path &entry : entriesOf(doomed)) {
    fs::path file = entry.filename();
    if (file == manifestName || isShardName(file.string()))
      ours.push_back(entry);
    else if (!isListed(folder / file))
      fs::rename(entry, folder / file, error);
  }
  for (const fs::path &entry : ours)
    unlink(entry.c_str());
  rmdir(doomed.c_str());
}

void Draft::replace() const {
  if (rename(path.c_str(), folder.c_str()) == 0)
    return;
  if (errno != ENOTEMPTY && errno != EEXIST)
    throw Error("{}", systemError());
  checkDestination(folder);
  // While the old one is aside, locate() finds it.
  replaceFolder(folder, path, previousOf(folder));
}

void Draft::commit(std::string_view manifest) {
  within(fmt::format("cannot write '{}'", manifestName), [&] {
    Descriptor file = createFile(path / manifestName);
    file.write(asBytes(manifest));
    sync(file);
  });
  within("cannot put the folder in place", [&] {
    sync(*opened);
    replace();
    sync(Descriptor(openFolder(folder.parent_path())));
  });
}

} // namespace fp8::rt::checkpoint
