//===- Matmul.cpp - Times the CPU's GEMM alone ----------------------------===//

#include "cpu/gemm/Gemm.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <omp.h>

#include <algorithm>
#include <random>

using namespace fp8;

namespace {

struct Options {
  std::vector<size_t> tokens{1, 2, 4, 8, 16, 32, 512};
  size_t n = 8192, k = 2048;
  fb::DType lhs = fb::DType::E4M3, rhs = fb::DType::E4M3;
  bool unpacked = false;
  size_t megabytes = 256;
};

size_t bytesOf(fb::DType dtype) {
  if (dtype == fb::DType::F32)
    return 4;
  return dtype == fb::DType::F16 || dtype == fb::DType::BF16 ? 2 : 1;
}

struct alignas(256) Chunk {
  uint8_t bytes[256];
};
using Memory = std::vector<Chunk>;

/// Bytes that make ordinary numbers in every format.
Memory randomMemory(size_t bytes) {
  Memory memory(bytes / sizeof(Chunk) + 1);
  std::minstd_rand random(bytes);
  for (Chunk &chunk : memory)
    for (uint8_t &byte : chunk.bytes)
      byte = (random() & 0x87) | 0x38;
  return memory;
}

/// Copies of one matrix, to be used in turn so that none stays in the cache.
std::vector<Memory> makeWeights(rt::Gemm &gemm, const Options &options) {
  size_t bytes = options.n * options.k * bytesOf(options.rhs);
  Memory weights = randomMemory(bytes);
  if (!options.unpacked) {
    auto tile = static_cast<size_t>(fb::Packing::Tile);
    Memory packed = randomMemory((options.n + tile) *
                                 ((options.k + tile) * bytesOf(options.rhs) +
                                  static_cast<size_t>(fb::Packing::RowBytes)));
    flatbuffers::FlatBufferBuilder builder;
    auto pack =
        fb::CreatePackMatrix(builder, options.rhs, options.n, options.k);
    gemm.pack(*flatbuffers::GetTemporaryPointer(builder, pack), weights.data(),
              packed.data());
    weights = std::move(packed);
  }
  return {(options.megabytes << 20) / bytes + 1, weights};
}

std::unique_ptr<rt::MatmulPlan> makePlan(rt::Gemm &gemm, const Options &options,
                                         size_t m) {
  flatbuffers::FlatBufferBuilder builder;
  auto lhs = fb::CreateMatrix(builder, options.lhs);
  auto rhs = fb::CreateMatrix(builder, options.rhs, nullptr, !options.unpacked);
  auto matmul = fb::CreateMatmul(builder, m, options.n, options.k, lhs, rhs);
  return gemm.plan(*flatbuffers::GetTemporaryPointer(builder, matmul));
}

void measure(const Options &options) {
  auto gemm = rt::createGemm(rt::detectIsa(), omp_get_max_threads());
  std::vector<Memory> weights = makeWeights(*gemm, options);

  fmt::print("{:>6} {:>10} {:>8} {:>12}\n", "m", "median ms", "GFLOP/s",
             "weights GB/s");
  for (size_t m : options.tokens) {
    auto plan = makePlan(*gemm, options, m);
    Memory lhs = randomMemory(m * options.k * bytesOf(options.lhs));
    Memory result = randomMemory(m * options.n * sizeof(float));

    std::vector<double> times;
    for (double total = 0; total < 0.3 || times.size() < 7;) {
      double start = omp_get_wtime();
      plan->run({.lhs = lhs.data(),
                 .rhs = weights[times.size() % weights.size()].data(),
                 .result = result.data()});
      total += times.emplace_back(omp_get_wtime() - start);
    }
    std::ranges::sort(times);
    double seconds = times[times.size() / 2];
    double rate = options.n * options.k / seconds / 1e9;
    fmt::print("{:>6} {:>10.3f} {:>8.1f} {:>12.1f}\n", m, seconds * 1e3,
               2 * m * rate, bytesOf(options.rhs) * rate);
  }
}

} // namespace

int main(int argc, char **argv) try {
  std::map<std::string, fb::DType> dtypes;
  for (fb::DType dtype : fb::EnumValuesDType())
    dtypes[fb::EnumNameDType(dtype)] = dtype;
  CLI::CheckedTransformer isDType(dtypes, CLI::ignore_case);

  Options options;
  CLI::App app("Times result[m, n] = lhs[m, k] * rhs[n, k]^T on the CPU.");
  app.add_option("-m", options.tokens)->check(CLI::PositiveNumber);
  app.add_option("-n", options.n)->check(CLI::PositiveNumber);
  app.add_option("-k", options.k)->check(CLI::PositiveNumber);
  app.add_option("--lhs", options.lhs)->transform(isDType);
  app.add_option("--rhs", options.rhs)->transform(isDType);
  app.add_flag("--unpacked", options.unpacked, "Leave rhs row-major");
  app.add_option("--megabytes", options.megabytes,
                 "Cycle through this much of weights; 0 reuses one matrix");
  CLI11_PARSE(app, argc, argv);
  measure(options);
} catch (const std::exception &error) {
  std::fprintf(stderr, "fp8-bench-matmul: %s\n", error.what());
  return 1;
}
