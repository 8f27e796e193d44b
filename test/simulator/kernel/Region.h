//===- Region.h - An argument or a shared variable, checked -----*- C++ -*-===//

#ifndef FP8SIM_KERNEL_REGION_H
#define FP8SIM_KERNEL_REGION_H

#include "gpu/Memory.h"
#include "kernel/Abi.h"
#include "kernel/Ordering.h"

namespace fp8::sim {

/// The smallest range that holds some accesses.
struct Extent {
  uint64_t begin = UINT64_MAX, end = 0;
  bool empty() const { return begin >= end; }
};

/// What a byte remembers: its last write, and two reads since. Two are enough,
/// as a writer can be only one of the threads that made them.
struct History {
  Stamp write : 31;
  Stamp writeIsAtomic : 1;
  Stamp read : 31;
  Stamp readIsAtomic : 1;
  Stamp otherRead;

  bool operator==(const History &) const = default;
};

struct Region {
  /// Checks an access by `thread`, and gives its real address. `position`
  /// counts from the region's origin.
  uint8_t *access(int64_t position, uint64_t size, uint32_t alignment,
                  uint32_t flags, unsigned thread, Ordering &ordering);

  std::string name;
  bool shared = false;
  /// Where byte 0 lies, from the origin. It decides the alignment.
  uint64_t skew = 0;
  uint64_t bytes = 0;
  /// What is never written needs no history.
  bool readOnly = false;
  bool noAlias = false;
  View view;
  Extent read, written;
  /// These two are filled on first use.
  std::vector<History> histories;
  std::vector<Bits> sharedStorage;
};

} // namespace fp8::sim

#endif // FP8SIM_KERNEL_REGION_H
