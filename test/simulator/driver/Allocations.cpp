//===- Allocations.cpp - Device and page-locked memory --------------------===//

#include "driver/Allocations.h"

#include "driver/Entry.h"

using namespace fp8::sim;

static auto &pinned = *new std::map<const uint8_t *, std::vector<uint8_t>>;

bool fp8::sim::isPinned(const void *address) {
  const auto *byte = static_cast<const uint8_t *>(address);
  auto next = pinned.upper_bound(byte);
  if (next == pinned.begin())
    return false;
  const std::vector<uint8_t> &block = std::prev(next)->second;
  return byte < block.data() + block.size();
}

static Context &beginAllocation(size_t bytes) {
  Context &context = currentContext();
  requireNoCaptureForbids();
  require(bytes != 0, CUDA_ERROR_INVALID_VALUE, "cannot allocate 0 bytes");
  return context;
}

/// Freeing waits for the whole GPU, as it does on hardware.
static Context &beginFree() {
  Context &context = currentContext();
  requireNoCaptureForbids();
  synchronize(context, scheduler().endOf(context));
  count(Counter::Frees);
  return context;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  return driverCall([&] {
    out(address) = beginAllocation(bytes).memory.allocate(bytes);
    count(Counter::Allocations);
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return driverCall([&] {
    if (address)
      beginFree().memory.free(address);
  });
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  return driverCall([&] {
    const Memory &memory = currentContext().memory;
    out(free) = memory.available();
    out(total) = memory.capacity();
  });
}

CUresult cuMemAllocHost(void **address, size_t bytes) {
  return driverCall([&] {
    beginAllocation(bytes);
    std::vector<uint8_t> block(bytes, 0xff);
    uint8_t *start = block.data();
    out(address) = start;
    pinned[start] = std::move(block);
    count(Counter::Allocations);
  });
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned) {
  return cuMemAllocHost(address, bytes);
}

CUresult cuMemFreeHost(void *address) {
  return driverCall([&] {
    beginFree();
    require(pinned.erase(static_cast<uint8_t *>(address)) == 1,
            CUDA_ERROR_INVALID_VALUE,
            "{} is not the start of page-locked memory", address);
  });
}
