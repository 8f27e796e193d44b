//===- KernelLibrary.cpp - A program's machine code, loaded ---------------===//

#include "cpu/KernelLibrary.h"

#include "program/Access.h"
#include "support/Context.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdlib>

namespace fp8::rt {

/// In the order of Isa.
static constexpr auto isaNames =
    std::to_array<std::string_view>({"avx2", "avx512", "avx512bf16"});

Isa chooseIsa() {
  const char *cap = std::getenv("FP8RT_ISA");
  if (!cap || !*cap)
    return detectIsa();
  const auto *named = std::ranges::find(isaNames, cap);
  if (named == isaNames.end())
    throw Error("FP8RT_ISA is '{}', and must be avx2, avx512 or avx512bf16",
                cap);
  return std::min(detectIsa(), Isa(named - isaNames.begin()));
}

static const fb::Binary &bestBinary(const fb::Program &program, Isa isa) {
  for (int level = int(isa); level >= 0; --level)
    for (const fb::Binary *binary : *program.binaries())
      if (binary->isa()->string_view() == isaNames[level])
        return *binary;
  throw Error("none is for {} or below", isaNames[size_t(isa)]);
}

KernelLibrary::KernelLibrary(const fb::Program &program, Isa isa)
    : level(isa), library(nullptr, dlclose) {
  if (program.kernels()->size() == 0)
    return;
  within("cannot load the program's kernels", [&] {
    file.emplace(memfd_create("fp8-kernels", MFD_CLOEXEC));
    file->write(std::as_bytes(spanOf(bestBinary(program, isa).code())));
    std::string path = fmt::format("/proc/self/fd/{}", file->get());
    library.reset(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL));
    if (!library)
      throw Error("{}", dlerror());
    for (const fb::Kernel *kernel : *program.kernels()) {
      void *symbol = dlsym(library.get(), kernel->name()->c_str());
      if (!symbol)
        throw Error("'{}' is not among them", kernel->name()->string_view());
      kernels.push_back(reinterpret_cast<Kernel>(symbol));
    }
  });
}

} // namespace fp8::rt
