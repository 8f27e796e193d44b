//===- Memory.cpp - One GPU's memory --------------------------------------===//

#include "gpu/Memory.h"

#include "support/Refusal.h"

#include <sys/mman.h>

#include <cstring>

namespace fp8::sim {

/// Allocations get the alignment that the driver promises, and no more.
static constexpr size_t alignment = 256;

Pages::Pages(size_t bytes, int protection) : bytes(bytes) {
  void *pages = mmap(nullptr, bytes, protection,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(pages != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY,
          "the host cannot map {} bytes", bytes);
  start = static_cast<uint8_t *>(pages);
}

Pages::~Pages() { munmap(start, bytes); }

Allocation::Allocation(size_t bytes)
    : addresses(bytes + 2 * alignment, PROT_NONE),
      contents(bytes, PROT_READ | PROT_WRITE),
      initialized(bytes, PROT_READ | PROT_WRITE),
      address(reinterpret_cast<CUdeviceptr>(addresses.data()) + alignment),
      bytes(bytes) {}

void View::requireInitialized(size_t offset, size_t size,
                              std::string_view what) const {
  if (void *gap = std::memchr(initialized + offset, 0, size))
    refuse(CUDA_ERROR_LAUNCH_FAILED, "reads uninitialized byte {} of {}",
           static_cast<uint8_t *>(gap) - initialized, what);
}

void View::markInitialized(size_t offset, size_t size) const {
  std::memset(initialized + offset, 1, size);
}

CUdeviceptr Memory::allocate(size_t bytes) {
  std::lock_guard lock(mutex);
  require(bytes <= available(), CUDA_ERROR_OUT_OF_MEMORY,
          "{} bytes were asked for, and {} are free", bytes, available());
  auto allocation = std::make_shared<Allocation>(bytes);
  used += bytes;
  allocations[allocation->address] = allocation;
  return allocation->address;
}

void Memory::free(CUdeviceptr address) {
  std::lock_guard lock(mutex);
  auto found = allocations.find(address);
  require(found != allocations.end(), CUDA_ERROR_INVALID_VALUE,
          "{:#x} is not the start of an allocation on this GPU", address);
  used -= found->second->bytes;
  allocations.erase(found);
}

void Memory::freeAll() {
  std::lock_guard lock(mutex);
  allocations.clear();
  used = 0;
}

View Memory::from(CUdeviceptr address) const {
  std::lock_guard lock(mutex);
  auto next = allocations.upper_bound(address);
  if (next == allocations.begin())
    return {};
  const std::shared_ptr<Allocation> &allocation = std::prev(next)->second;
  size_t offset = address - allocation->address;
  if (offset >= allocation->bytes)
    return {};
  return {allocation, address, allocation->bytes - offset,
          allocation->contents.data() + offset,
          allocation->initialized.data() + offset};
}

View Memory::view(CUdeviceptr address, size_t bytes, std::string_view what,
                  CUresult status) const {
  if (bytes == 0)
    return {};
  View view = from(address);
  require(view.bytes != 0, status, "{} at {:#x} is not memory of this GPU",
          what, address);
  require(bytes <= view.bytes, status,
          "{} takes {} bytes, but its allocation ends after {}", what, bytes,
          view.bytes);
  view.bytes = bytes;
  return view;
}

static const char *verb(Access access) {
  return access == Access::Read ? "reads" : "writes";
}

View Execution::use(CUdeviceptr address, size_t bytes, Access access,
                    std::string_view what) const {
  View view = memory.view(address, bytes, what);
  if (bytes == 0)
    return view;
  CUdeviceptr end = address + bytes;
  auto inPast = [&](const Use &use) { return use.tick <= clock[use.lane]; };

  std::lock_guard lock(view.allocation->usesMutex);
  std::vector<Use> &uses = view.allocation->uses;
  for (const Use &use : uses)
    if (use.begin < end && address < use.end && !inPast(use) &&
        (access == Access::Write || use.access == Access::Write))
      refuse(CUDA_ERROR_LAUNCH_FAILED,
             "race between streams: {} {}, which {} {} with no event between "
             "them",
             verb(access), what, use.label, verb(use.access));

  // Whatever races with a use dropped here also races with the new one.
  std::erase_if(uses, [&](const Use &use) {
    return address <= use.begin && use.end <= end && inPast(use) &&
           (access == Access::Write || use.access == Access::Read);
  });
  uses.push_back({address, end, access, lane, clock[lane], label});
  return view;
}

View Execution::read(CUdeviceptr address, size_t bytes,
                     std::string_view what) const {
  View view = use(address, bytes, Access::Read, what);
  view.requireInitialized(0, bytes, what);
  return view;
}

} // namespace fp8::sim
