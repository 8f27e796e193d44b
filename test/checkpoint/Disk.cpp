//===- Disk.cpp - Faults in the calls that change files -------------------===//

#include "Disk.h"

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <filesystem>
#include <mutex>

namespace fp8::rt::test {

static std::atomic<bool> isListening;
static Disk::Listener current;

Disk::Disk(Listener listener) {
  current = std::move(listener);
  isListening = true;
}

Disk::~Disk() { isListening = false; }

static bool fails(std::string_view call, const std::string &path) {
  static std::mutex mutex;
  if (!isListening)
    return false;
  std::lock_guard lock(mutex);
  int error = current(call, path);
  errno = error;
  return error != 0;
}

static std::string pathOf(int file) {
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(file));
}

} // namespace fp8::rt::test

using namespace fp8::rt::test;

ssize_t write(int file, const void *data, size_t bytes) {
  struct stat status{};
  if (!isListening || file <= STDERR_FILENO || fstat(file, &status) != 0 ||
      !S_ISREG(status.st_mode))
    return syscall(SYS_write, file, data, bytes);
  if (fails("write", pathOf(file)))
    return -1;
  ssize_t half = syscall(SYS_write, file, data, bytes / 2);
  if (half < 0 || fails("write", pathOf(file)))
    return -1;
  return half + syscall(SYS_write, file, static_cast<const char *>(data) + half,
                        bytes - half);
}

int fsync(int file) {
  if (!isListening)
    return syscall(SYS_fsync, file);
  return fails("sync", pathOf(file)) ? -1 : 0;
}

int mkdir(const char *path, mode_t mode) noexcept {
  return fails("mkdir", path) ? -1 : syscall(SYS_mkdir, path, mode);
}

int rename(const char *from, const char *to) noexcept {
  return fails("rename", to) ? -1 : syscall(SYS_rename, from, to);
}

int renameat2(int fromFolder, const char *from, int toFolder, const char *to,
              unsigned flags) noexcept {
  return fails("swap", to)
             ? -1
             : syscall(SYS_renameat2, fromFolder, from, toFolder, to, flags);
}

int unlink(const char *path) noexcept {
  return fails("remove", path) ? -1 : syscall(SYS_unlink, path);
}

int rmdir(const char *path) noexcept {
  return fails("remove", path) ? -1 : syscall(SYS_rmdir, path);
}
