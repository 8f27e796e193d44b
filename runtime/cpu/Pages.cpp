//===- Pages.cpp - Memory in huge pages -----------------------------------===//

#include "cpu/Pages.h"

#include "support/Checked.h"

#include <sys/mman.h>

namespace fp8::rt {

constexpr size_t pageBytes = 4 << 10;
constexpr size_t hugePageBytes = 2 << 20;
constexpr size_t regionBytes = 32 << 20;

void preferHugePages(std::span<std::byte> memory) {
  auto address = reinterpret_cast<uintptr_t>(memory.data());
  uintptr_t begin = roundUp(address, hugePageBytes);
  uintptr_t end = (address + memory.size()) / hugePageBytes * hugePageBytes;
  if (begin < end)
    madvise(reinterpret_cast<void *>(begin), end - begin, MADV_HUGEPAGE);
}

/// They start on a huge page, so that all whole ones can be used.
static std::shared_ptr<std::byte> mapPages(size_t bytes) {
  size_t mapped = bytes + hugePageBytes;
  void *mapping = mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED)
    throw Error("out of memory: cannot allocate {} bytes", bytes);
  auto *start = reinterpret_cast<std::byte *>(
      roundUp(reinterpret_cast<uintptr_t>(mapping), hugePageBytes));
  preferHugePages({start, bytes});
  return {start, [=](std::byte *) { munmap(mapping, mapped); }};
}

Buffer PageAllocator::allocate(size_t bytes) {
  bytes = roundUp(bytes, pageBytes);
  if (bytes >= hugePageBytes) {
    std::shared_ptr<std::byte> own = mapPages(bytes);
    return {own.get(), [own](std::byte *) mutable { own.reset(); }};
  }

  std::shared_ptr<std::byte> shared = region.lock();
  if (!shared || used + bytes > regionBytes) {
    region = shared = mapPages(regionBytes);
    used = 0;
  }
  std::byte *start = shared.get() + used;
  used += bytes;
  return {start, [shared, bytes](std::byte *memory) mutable {
            // Without the first advice, the kernel would fill the hole again.
            madvise(memory, bytes, MADV_NOHUGEPAGE);
            madvise(memory, bytes, MADV_DONTNEED);
            shared.reset();
          }};
}

} // namespace fp8::rt
