//===- Abi.h - What a retargeted module and the simulator share -*- C++ -*-===//
//
// A retargeted kernel never holds a real address of global or shared memory.
// Its pointers name a region, an argument or a shared variable, in their high
// bits, which survive any arithmetic, select or loop. So each access is checked
// against the region that its pointer derives from.
//
//===----------------------------------------------------------------------===//

#ifndef FP8SIM_KERNEL_ABI_H
#define FP8SIM_KERNEL_ABI_H

#include <cstdint>

namespace fp8::sim {

inline constexpr uint64_t maxSharedBytes = 48 << 10;
inline constexpr int regionShift = 48;

/// Offsets count from the middle of a region, so that negative ones stay in it.
/// The module's shared variables come first, then the kernel's arguments.
constexpr uint64_t regionOrigin(uint64_t region) {
  return (2 * region + 3) << (regionShift - 1);
}

enum AccessFlags : uint32_t {
  Reads = 1,
  Writes = 2,
  Atomic = 4,
  /// Bypasses the caches that other blocks' writes do not reach.
  Volatile = 8,
  /// Goes through the read-only cache, as ld.global.nc does.
  NonCoherent = 16,
};

// All fields below take eight bytes, which keeps them simple to emit.

struct ParameterInfo {
  uint64_t size;
  uint64_t isPointer;
  /// The pointer's `dereferenceable` bytes; 0 if it does not say.
  uint64_t extent;
  uint64_t readOnly;
  uint64_t noAlias;
};

struct KernelInfo {
  const char *name;
  void (*run)(const uint64_t *arguments);
  uint64_t minThreads, maxThreads;
  uint64_t sharedBytes;
  uint64_t parameterCount;
  const ParameterInfo *parameters;
};

/// A variable starts `alignment` bytes past its region's origin, and so has no
/// more alignment than it asked for.
struct SharedInfo {
  const char *name;
  uint64_t bytes;
  uint64_t alignment;
};

/// Operands and results travel as their bits, zero-extended. The fields of a
/// struct result lie side by side, the first lowest.
using Bits = unsigned __int128;
inline constexpr unsigned maxOperands = 4;

/// An NVVM intrinsic, or the text of inline PTX.
struct Import {
  const char *name;
  /// Set by the loader.
  const void *intrinsic;
};

/// Set by the loader.
struct Hooks {
  /// Checks an access, and gives its real address.
  void *(*access)(uint64_t pointer, uint64_t bytes, uint32_t alignment,
                  uint32_t flags);
  Bits (*call)(const Import *import, uint64_t, uint64_t, uint64_t, uint64_t);
};

struct ModuleInfo {
  Hooks *hooks;
  uint64_t kernelCount;
  const KernelInfo *kernels;
  uint64_t sharedCount;
  const SharedInfo *shared;
  uint64_t importCount;
  Import *const *imports;
};

inline constexpr char moduleSymbol[] = "fp8simModule";

} // namespace fp8::sim

#endif // FP8SIM_KERNEL_ABI_H
