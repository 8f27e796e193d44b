//===- Ceilings.cpp - The CPU's arithmetic peak and memory bandwidth ------===//
//
// Prints, as JSON, the best that all cores reach together.
//
//===----------------------------------------------------------------------===//

#include "PlainRead.h"
#include "cpu/gemm/Gemm.h"

#include <fmt/format.h>
#include <immintrin.h>
#include <omp.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <system_error>

namespace {

/// The shortest time in which all threads run `body(thread)`.
template <typename Body>
double bestSeconds(int attempts, Body body) {
  double best = HUGE_VAL;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    double start = omp_get_wtime();
#pragma omp parallel
    body(omp_get_thread_num());
    best = std::min(best, omp_get_wtime() - start);
  }
  return best;
}

//===--- Arithmetic -------------------------------------------------------===//

/// The loops are assembly so that no optimizer can shorten them. They update 14
/// independent registers, enough to cover the latency on any of these CPUs.
constexpr size_t chains = 14, rounds = 4'000'000;
#define FP8_SPIN(instruction, reg)                                             \
  for (size_t round = 0; round < rounds; ++round)                              \
  asm volatile(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13\n" instruction          \
               " %%" reg "14, %%" reg "15, %%" reg "\\n\n.endr" ::             \
                   : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6",   \
                     "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12",        \
                     "xmm13")

struct Peak {
  const char *instruction;
  size_t flopsPerInstruction;
  void (*spin)();
};

Peak peakOf(fp8::rt::Isa isa) {
  if (isa == fp8::rt::Isa::Avx512Bf16)
    return {"AVX-512 bf16 dot product", 64,
            [] { FP8_SPIN("vdpbf16ps", "zmm"); }};
  if (isa == fp8::rt::Isa::Avx512)
    return {"AVX-512 f32 FMA", 32, [] { FP8_SPIN("vfmadd231ps", "zmm"); }};
  return {"AVX2 f32 FMA", 16, [] { FP8_SPIN("vfmadd231ps", "ymm"); }};
}

double measureFlops(const Peak &peak) {
  double seconds = bestSeconds(50, [&](int) {
    _mm256_zeroall();
    peak.spin();
  });
  return omp_get_max_threads() * rounds * chains * peak.flopsPerInstruction /
         seconds;
}

//===--- Memory -----------------------------------------------------------===//

double measureBandwidth() {
  size_t threads = omp_get_max_threads();
  size_t share = std::max((size_t{2048} / threads), size_t{64}) << 20;
  size_t total = threads * share;
  auto *memory =
      static_cast<std::byte *>(mmap(nullptr, total, PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (memory == MAP_FAILED)
    throw std::system_error(errno, std::generic_category(), "mmap");
  madvise(memory, total, MADV_HUGEPAGE);
  auto shareOf = [&](int thread) { return memory + thread * share; };
#pragma omp parallel
  std::memset(shareOf(omp_get_thread_num()), 1, share);

  double best = HUGE_VAL;
  for (auto read : fp8::bench::plainReads)
    best = std::min(best, bestSeconds(4, [&](int thread) {
                      read(shareOf(thread), share);
                    }));
  munmap(memory, total);
  return threads * share / best;
}

} // namespace

int main() try {
  Peak peak = peakOf(fp8::rt::detectIsa());
  fmt::print(R"({{"threads": {}, "instruction": "{}", "flops": {:.4g}, )"
             R"("bandwidth": {:.4g}}})"
             "\n",
             omp_get_max_threads(), peak.instruction, measureFlops(peak),
             measureBandwidth());
} catch (const std::exception &error) {
  std::fprintf(stderr, "fp8-bench-ceilings: %s\n", error.what());
  return 1;
}
