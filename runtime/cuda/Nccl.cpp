//===- Nccl.cpp - NCCL's entry points -------------------------------------===//

#include "cuda/Nccl.h"

#include "cuda/Library.h"
#include "support/Error.h"

namespace fp8::rt::cuda {

/// The first with ncclAlltoAll.
static constexpr int oldestVersion = NCCL_VERSION(2, 28, 0);

static Nccl loadNccl() {
  Library library("libnccl.so.2",
                  "a mesh of GPUs needs NCCL 2.28 or later: install it, for "
                  "example as PyPI's nvidia-nccl-cu13, and put the library's "
                  "directory on LD_LIBRARY_PATH");
  decltype(ncclGetVersion) *getVersion = nullptr;
  library.bind(getVersion, "ncclGetVersion");
  int version = 0;
  if (getVersion(&version) == ncclSuccess && version < oldestVersion) {
    int major = version < 10000 ? 1000 : 10000; // The coding changed with 2.9.
    library.refuseAsTooOld(fmt::format("it is NCCL {}.{}.{}", version / major,
                                       version % major / 100, version % 100));
  }

  Nccl api;
#define FP8RT_BIND(member, name) library.bind(api.member, #name);
  FP8RT_NCCL_FUNCTIONS(FP8RT_BIND)
#undef FP8RT_BIND
  return api;
}

const Nccl &nccl() {
  static const Nccl api = loadNccl();
  return api;
}

std::string describe(ncclResult_t result) {
  std::string text = nccl().getErrorString(result);
  if (const char *warning = nccl().getLastError(nullptr); warning && *warning)
    text += fmt::format("; NCCL's last warning was: {}", warning);
  return text;
}

} // namespace fp8::rt::cuda
