//===- Kernels.cpp - The CPU kernels of the tests' programs ---------------===//
//
// A task is 32 elements. kernels.ll has the same kernels for a GPU.
//
//===----------------------------------------------------------------------===//

#include <cstdint>

/// out = a + b
extern "C" void add(void *const *args, int64_t begin, int64_t end) {
  const auto *a = static_cast<const float *>(args[0]);
  const auto *b = static_cast<const float *>(args[1]);
  auto *out = static_cast<float *>(args[2]);
  for (int64_t i = 32 * begin; i < 32 * end; ++i)
    out[i] = a[i] + b[i];
}

/// scratch += in; out = scratch
extern "C" void tally(void *const *args, int64_t begin, int64_t end) {
  const auto *in = static_cast<const float *>(args[0]);
  auto *out = static_cast<float *>(args[1]);
  auto *scratch = static_cast<float *>(args[2]);
  for (int64_t i = 32 * begin; i < 32 * end; ++i)
    out[i] = scratch[i] += in[i];
}
