//===- Region.cpp - An argument or a shared variable, checked -------------===//

#include "kernel/Region.h"

#include "support/Refusal.h"

namespace fp8::sim {

namespace {

/// One access, as it meets the history of each of its bytes.
struct Visit {
  const Region &region;
  uint32_t flags;
  unsigned thread;
  Ordering &ordering;

  const char *verb() const { return flags & Writes ? "writes" : "reads"; }

  bool follows(Stamp earlier) const {
    // Shared memory starts anew in each block.
    return (region.shared && !ordering.inThisBlock(earlier)) ||
           ordering.precedes(earlier, thread,
                             flags & (Writes | Atomic | Volatile));
  }

  void requireOrder(Stamp earlier, bool wasAtomic, const char *did,
                    uint64_t offset) const {
    if (follows(earlier) || (wasAtomic && flags & Atomic))
      return;
    refuse(CUDA_ERROR_LAUNCH_FAILED,
           "race: {} byte {} of {}, which {} {}, with no {} between", verb(),
           offset, region.name, ordering.describe(earlier), did,
           ordering.inThisBlock(earlier) ? "barrier" : "fence and atomic");
  }

  History operator()(History history, uint64_t offset) const {
    if (region.shared && flags & Reads && !ordering.inThisBlock(history.write))
      refuse(CUDA_ERROR_LAUNCH_FAILED, "reads uninitialized byte {} of {}",
             offset, region.name);
    if (flags & NonCoherent && history.write)
      refuse(CUDA_ERROR_LAUNCH_FAILED,
             "reads byte {} of {} through the read-only cache, but {} wrote it",
             offset, region.name, ordering.describe(history.write));
    requireOrder(history.write, history.writeIsAtomic, "wrote", offset);

    Stamp now = ordering.stamp(thread);
    bool atomic = flags & Atomic;
    if (flags & Writes) {
      requireOrder(history.read, history.readIsAtomic, "read", offset);
      requireOrder(history.otherRead, false, "read", offset);
      return {now, atomic};
    }
    if (!follows(history.read) && !history.readIsAtomic &&
        follows(history.otherRead))
      history.otherRead = history.read;
    history.read = now;
    history.readIsAtomic = atomic;
    return history;
  }
};

} // namespace

static void include(Extent &extent, uint64_t offset, uint64_t size) {
  extent = {std::min(extent.begin, offset),
            std::max(extent.end, offset + size)};
}

uint8_t *Region::access(int64_t position, uint64_t size, uint32_t alignment,
                        uint32_t flags, unsigned thread, Ordering &ordering) {
  Visit visit{*this, flags, thread, ordering};
  int64_t offset = position - skew;
  if (offset < 0 || offset + size > bytes)
    refuse(CUDA_ERROR_ILLEGAL_ADDRESS,
           "out of bounds: {} {} bytes at offset {} of {}, which has {}",
           visit.verb(), size, offset, name, bytes);
  if (position & (alignment - 1))
    refuse(
        CUDA_ERROR_MISALIGNED_ADDRESS,
        "misaligned: {} {} bytes at offset {} of {}, not on a multiple of {}",
        visit.verb(), size, offset, name, alignment);

  if (flags & Reads) {
    if (!shared)
      view.requireInitialized(offset, size, name);
    include(read, offset, size);
  }
  if (flags & Writes) {
    require(!readOnly, CUDA_ERROR_LAUNCH_FAILED, "writes {}, which is readonly",
            name);
    if (!shared)
      view.markInitialized(offset, size);
    include(written, offset, size);
  }
  if (readOnly)
    return view.data + offset;

  histories.resize(bytes);
  // Neighbouring bytes mostly share a history, and then one visit serves all.
  History before = histories[offset], after = visit(before, offset);
  for (uint64_t byte = offset; byte < offset + size; ++byte) {
    if (histories[byte] != before)
      after = visit(before = histories[byte], byte);
    histories[byte] = after;
  }
  if (!shared)
    return view.data + offset;
  sharedStorage.resize(bytes / sizeof(Bits) + 1);
  return reinterpret_cast<uint8_t *>(sharedStorage.data()) + offset;
}

} // namespace fp8::sim
