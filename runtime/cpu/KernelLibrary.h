//===- KernelLibrary.h - A program's machine code, loaded -------*- C++ -*-===//

#ifndef FP8RT_CPU_KERNELLIBRARY_H
#define FP8RT_CPU_KERNELLIBRARY_H

#include "cpu/gemm/Gemm.h"
#include "support/File.h"

#include <optional>
#include <vector>

namespace fp8::rt {

/// The best that this CPU has, or what FP8RT_ISA names if that is less.
Isa chooseIsa();

/// Holds the program's best binary for `isa`. The ranks of a process share one.
class KernelLibrary {
public:
  using Kernel = void (*)(void *const *args, int64_t begin, int64_t end);

  KernelLibrary(const fb::Program &program, Isa isa);

  Isa isa() const { return level; }
  Kernel kernel(unsigned index) const { return kernels[index]; }

private:
  Isa level;
  /// dlopen() knows a library by its path, which holds this file's number. So
  /// the number must stay taken until the library is closed.
  std::optional<Descriptor> file;
  std::unique_ptr<void, int (*)(void *)> library;
  std::vector<Kernel> kernels;
};

} // namespace fp8::rt

#endif // FP8RT_CPU_KERNELLIBRARY_H
