//===- Library.cpp - A vendor library, opened at run time -----------------===//

#include "cuda/Library.h"

#include "support/Error.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

namespace fp8::rt::cuda {

static std::filesystem::path locate(const char *soname) {
  const char *folder = std::getenv("FP8RT_CUDA_LIBRARIES");
  return std::filesystem::path(folder ? folder : "") / soname;
}

Library::Library(const char *soname, const char *remedy)
    : soname(soname), remedy(remedy),
      handle(dlopen(locate(soname).c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (!handle)
    throw Error("cannot load {} ({}); {}", soname, dlerror(), remedy);
}

void *Library::find(const char *symbol) const {
  void *address = dlsym(handle, symbol);
  if (!address)
    refuseAsTooOld(fmt::format("it lacks {}", symbol));
  return address;
}

void Library::refuseAsTooOld(const std::string &evidence) const {
  throw Error("{} is too old: {}; {}", soname, evidence, remedy);
}

} // namespace fp8::rt::cuda
