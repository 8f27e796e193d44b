//===- Pages.h - Memory in huge pages ---------------------------*- C++ -*-===//

#ifndef FP8RT_CPU_PAGES_H
#define FP8RT_CPU_PAGES_H

#include "executor/Device.h"

namespace fp8::rt {

/// Asks the kernel to use the huge pages that lie wholly within `memory`.
void preferHugePages(std::span<std::byte> memory);

/// Lays buffers end to end in huge pages. Most weights of a small model fill
/// none alone, and are read about a tenth more slowly from ordinary ones.
///
/// The kernel has a buffer's pages back as soon as it is freed, which may be
/// after the allocator has gone.
class PageAllocator {
public:
  Buffer allocate(size_t bytes);

private:
  /// Addresses that are handed out once each, and unmapped with their last use.
  std::weak_ptr<std::byte> region;
  size_t used = 0;
};

} // namespace fp8::rt

#endif // FP8RT_CPU_PAGES_H
