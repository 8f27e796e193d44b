//===- Memory.h - One GPU's memory ------------------------------*- C++ -*-===//
//
// A device address points into pages that the host may not touch. The bytes
// live elsewhere, each beside a flag that says whether it was ever written.
//
//===----------------------------------------------------------------------===//

#ifndef FP8SIM_GPU_MEMORY_H
#define FP8SIM_GPU_MEMORY_H

#include "gpu/Clock.h"

#include <cuda.h>

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

namespace fp8::sim {

/// Zeroed pages, which cost nothing until they are touched.
class Pages {
public:
  Pages(size_t bytes, int protection);
  Pages(const Pages &) = delete;
  ~Pages();

  uint8_t *data() const { return start; }

private:
  uint8_t *start;
  size_t bytes;
};

enum class Access { Read, Write };

/// What a task did to a range of memory.
struct Use {
  CUdeviceptr begin, end;
  Access access;
  Lane lane;
  uint64_t tick;
  std::string label;
};

struct Allocation {
  explicit Allocation(size_t bytes);

  Pages addresses, contents, initialized;
  CUdeviceptr address;
  size_t bytes;
  /// The uses that a later task could still race with.
  std::vector<Use> uses;
  /// Other GPUs' copies reach `uses` too.
  std::mutex usesMutex;
};

/// A range of device memory, as the simulator reaches it.
struct View {
  std::shared_ptr<Allocation> allocation;
  CUdeviceptr address = 0;
  size_t bytes = 0;
  uint8_t *data = nullptr;
  uint8_t *initialized = nullptr;

  void requireInitialized(size_t offset, size_t size,
                          std::string_view what) const;
  void markInitialized(size_t offset, size_t size) const;
};

class Memory {
public:
  explicit Memory(uint64_t capacity) : total(capacity) {}

  CUdeviceptr allocate(size_t bytes);
  void free(CUdeviceptr address);
  void freeAll();

  uint64_t capacity() const { return total; }
  uint64_t available() const { return total - used; }

  /// From `address` to the end of its allocation; empty if it lies in none.
  View from(CUdeviceptr address) const;

  /// Refuses with `status` a range that does not lie inside one allocation.
  View view(CUdeviceptr address, size_t bytes, std::string_view what,
            CUresult status = CUDA_ERROR_ILLEGAL_ADDRESS) const;

private:
  /// Running work looks addresses up without the simulator's mutex.
  mutable std::mutex mutex;
  std::map<CUdeviceptr, std::shared_ptr<Allocation>> allocations;
  uint64_t total;
  uint64_t used = 0;
};

/// A task's access to memory while it runs.
struct Execution {
  Memory &memory;
  const std::string &label;
  Lane lane;
  const Clock &clock;

  /// Notes an access, and faults if it conflicts with one by a task that is
  /// not in this one's past. That holds whichever of the two ran first.
  View use(CUdeviceptr address, size_t bytes, Access access,
           std::string_view what) const;

  /// A use of memory that must all be initialized.
  View read(CUdeviceptr address, size_t bytes, std::string_view what) const;
};

} // namespace fp8::sim

#endif // FP8SIM_GPU_MEMORY_H
