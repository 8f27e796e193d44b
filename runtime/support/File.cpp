//===- File.cpp - Reading and writing files -------------------------------===//

#include "support/File.h"

#include "support/Context.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>

namespace fp8::rt {

namespace fs = std::filesystem;

Descriptor::Descriptor(int number) : number(number) {
  if (number < 0)
    throw Error("{}", systemError());
}

Descriptor::~Descriptor() { close(number); }

void Descriptor::write(Bytes bytes) const {
  while (!bytes.empty()) {
    ssize_t written = ::write(number, bytes.data(), bytes.size());
    if (written >= 0)
      bytes = bytes.subspan(written);
    else if (errno != EINTR)
      throw Error("{}", systemError());
  }
}

MappedFile::MappedFile(const fs::path &path) {
  within(fmt::format("cannot read '{}'", path.string()), [&] {
    // Without O_NONBLOCK, opening a pipe would wait for its writer.
    Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat status{};
    if (fstat(file.get(), &status) != 0)
      throw Error("{}", systemError());
    if (!S_ISREG(status.st_mode))
      throw Error("it is not a regular file");
    size = status.st_size;
    if (size == 0)
      return;
    void *address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    if (address == MAP_FAILED)
      throw Error("{}", systemError());
    data = static_cast<std::byte *>(address);
  });
}

MappedFile::~MappedFile() {
  if (data)
    munmap(data, size);
}

static int advise(Bytes bytes, int advice) {
  size_t slack = reinterpret_cast<uintptr_t>(bytes.data()) % getpagesize();
  return madvise(const_cast<std::byte *>(bytes.data()) - slack,
                 bytes.size() + slack, advice);
}

void MappedFile::evict(Bytes some) const { advise(some, MADV_DONTNEED); }

void MappedFile::fetch(Bytes some) const {
  // Kernels before 5.14 do not know this advice, and fetch pages on touch.
  if (advise(some, MADV_POPULATE_READ) != 0 &&
      (errno == EFAULT || errno == EHWPOISON))
    throw Error("bytes {} to {} cannot be read", some.data() - data,
                some.data() + some.size() - data);
}

static void writeInPlace(const fs::path &path, int flags,
                         const std::function<void(const Descriptor &)> &write) {
  write(Descriptor(open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666)));
}

void writeAtomically(const fs::path &path, std::span<const Bytes> pieces) {
  writeAtomically(path, [&](const Descriptor &file) {
    for (Bytes piece : pieces)
      file.write(piece);
  });
}

void writeAtomically(const fs::path &path,
                     const std::function<void(const Descriptor &)> &write) {
  within(fmt::format("cannot write '{}'", path.string()), [&] {
    std::error_code error;
    if (fs::is_other(fs::status(path, error)))
      return writeInPlace(path, 0, write);

    fs::path target = fs::weakly_canonical(path, error);
    if (error)
      throw Error("{}", error.message());
    fs::path draft = target.parent_path() / (".fp8rt-" + uniqueToken());
    try {
      writeInPlace(draft, O_CREAT | O_EXCL, write);
      if (rename(draft.c_str(), target.c_str()) != 0)
        throw Error("{}", systemError());
    } catch (...) {
      unlink(draft.c_str());
      throw;
    }
  });
}

std::string uniqueToken() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

} // namespace fp8::rt
