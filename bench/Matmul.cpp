//===- Matmul.cpp - Times the CPU's GEMM alone ----------------------------===//

#include "PlainRead.h"
#include "cpu/Pages.h"
#include "cpu/gemm/Gemm.h"
#include "support/Checked.h"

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
  /// The depths that share a scale; 0 means no scales.
  size_t lhsBlock = 0, rhsBlock = 0;
  bool unpacked = false, zeroPoints = false, pow2 = false;
  size_t megabytes = 256;
  rt::Isa isa = rt::detectIsa();
};

bool hasFourBits(fb::DType dtype) {
  return dtype == fb::DType::I4 || dtype == fb::DType::U4;
}

/// Before packing.
size_t bytesOf(fb::DType dtype) {
  if (dtype == fb::DType::F32)
    return 4;
  return dtype == fb::DType::F16 || dtype == fb::DType::BF16 ? 2 : 1;
}

struct alignas(256) Chunk {
  uint8_t bytes[256];
};

/// The runtime keeps weights in huge pages too.
template <typename T>
struct HugePages : std::allocator<T> {
  T *allocate(size_t count) {
    T *memory = std::allocator<T>::allocate(count);
    rt::preferHugePages(std::as_writable_bytes(std::span(memory, count)));
    return memory;
  }
};
using Memory = std::vector<Chunk, HugePages<Chunk>>;

/// Bytes that make ordinary numbers in every format.
Memory randomMemory(size_t bytes) {
  Memory memory(bytes / sizeof(Chunk) + 1);
  std::minstd_rand random(bytes);
  for (Chunk &chunk : memory)
    for (uint8_t &byte : chunk.bytes)
      byte = (random() & 0x87) | 0x38;
  return memory;
}

size_t countScales(size_t rows, size_t depth, size_t block) {
  return block ? rt::roundUp(rows, 32) * rt::divideUp(depth, block) : 0;
}

template <typename T>
const void *dataOrNull(const std::vector<T> &list) {
  return list.empty() ? nullptr : list.data();
}

struct Weights {
  Memory codes;
  std::vector<float> scales;
  std::vector<uint8_t> zeroPoints;

  size_t bytes() const {
    return codes.size() * sizeof(Chunk) + scales.size() * sizeof(float) +
           zeroPoints.size();
  }
};

Weights makeWeights(rt::Gemm &gemm, const Options &options) {
  size_t scales = countScales(options.n, options.k, options.rhsBlock);
  Weights weights{randomMemory(options.n * options.k * bytesOf(options.rhs)),
                  std::vector<float>(scales, 0.5F),
                  std::vector<uint8_t>(options.zeroPoints ? scales : 0, 3)};
  if (!options.unpacked) {
    auto tile = static_cast<size_t>(fb::Packing::Tile);
    size_t rowBytes = rt::roundUp(options.k, tile) * bytesOf(options.rhs) /
                      (hasFourBits(options.rhs) ? 2 : 1);
    Memory packed =
        randomMemory(rt::roundUp(options.n, tile) *
                     (rowBytes + static_cast<size_t>(fb::Packing::RowBytes)));
    flatbuffers::FlatBufferBuilder builder;
    auto pack =
        fb::CreatePackMatrix(builder, options.rhs, options.n, options.k);
    gemm.pack(*flatbuffers::GetTemporaryPointer(builder, pack),
              weights.codes.data(), packed.data());
    weights.codes = std::move(packed);
  }
  return weights;
}

std::unique_ptr<rt::MatmulPlan> makePlan(rt::Gemm &gemm, const Options &options,
                                         size_t m) {
  flatbuffers::FlatBufferBuilder builder;
  auto matrix = [&](fb::DType dtype, size_t block, bool packed) {
    return fb::CreateMatrix(
        builder, dtype, nullptr, packed, nullptr, fb::DType::F32, nullptr,
        /*block_rows=*/1, block,
        packed ? fb::ScaleLayout::Panels : fb::ScaleLayout::RowMajor,
        options.pow2);
  };
  auto lhs = matrix(options.lhs, options.lhsBlock, false);
  auto rhs = matrix(options.rhs, options.rhsBlock, !options.unpacked);
  auto matmul = fb::CreateMatmul(builder, m, options.n, options.k, lhs, rhs);
  return gemm.plan(*flatbuffers::GetTemporaryPointer(builder, matmul));
}

double timeRead(auto read, const Memory &memory) {
  size_t share = memory.size() / omp_get_max_threads();
  double start = omp_get_wtime();
#pragma omp parallel
  read(reinterpret_cast<const std::byte *>(
           &memory[omp_get_thread_num() * share]),
       share * sizeof(Chunk));
  return omp_get_wtime() - start;
}

double medianOf(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void measure(const Options &options) {
  auto gemm = rt::createGemm(options.isa, omp_get_max_threads());
  // Copies are used in turn, so that none stays in the cache.
  Weights first = makeWeights(*gemm, options);
  std::vector weights((options.megabytes << 20) / first.bytes() + 1, first);

  fmt::print("{:>6} {:>10} {:>8} {:>12} {:>15}\n", "m", "median ms", "GFLOP/s",
             "weights GB/s", "plain read GB/s");
  auto next = [&, turn = size_t{0}]() mutable -> const Weights & {
    return weights[turn++ % weights.size()];
  };
  for (size_t m : options.tokens) {
    auto plan = makePlan(*gemm, options, m);
    Memory lhs = randomMemory(m * options.k * bytesOf(options.lhs));
    std::vector<float> lhsScales(countScales(m, options.k, options.lhsBlock),
                                 2);
    Memory result = randomMemory(m * options.n * sizeof(float));

    // Plain reads take turns with the product, since a shared host's bandwidth
    // changes from moment to moment.
    std::vector<double> times, readTimes[bench::plainReads.size()];
    for (double total = 0; total < 0.3 || times.size() < 7;) {
      const Weights &rhs = next();
      double start = omp_get_wtime();
      plan->run({.lhs = lhs.data(),
                 .lhsScales = dataOrNull(lhsScales),
                 .rhs = rhs.codes.data(),
                 .rhsScales = dataOrNull(rhs.scales),
                 .result = result.data(),
                 .rhsZeroPoints = dataOrNull(rhs.zeroPoints)});
      total += times.emplace_back(omp_get_wtime() - start);
      for (size_t i = 0; i < bench::plainReads.size(); ++i)
        readTimes[i].push_back(timeRead(bench::plainReads[i], next().codes));
    }
    double seconds = medianOf(times), readSeconds = HUGE_VAL;
    for (const std::vector<double> &each : readTimes)
      readSeconds = std::min(readSeconds, medianOf(each));
    fmt::print("{:>6} {:>10.3f} {:>8.1f} {:>12.1f} {:>15.1f}\n", m,
               seconds * 1e3, 2 * m * options.n * options.k / seconds / 1e9,
               first.bytes() / seconds / 1e9,
               first.codes.size() * sizeof(Chunk) / readSeconds / 1e9);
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
  app.add_option("--lhs-block", options.lhsBlock, "Depths that share a scale");
  auto *block = app.add_option("--rhs-block", options.rhsBlock,
                               "Depths that share a scale");
  app.add_flag("--zero-points", options.zeroPoints)->needs(block);
  app.add_flag("--pow2", options.pow2, "Scales are powers of two");
  app.add_option("--isa", options.isa)
      ->transform(CLI::CheckedTransformer(
          std::map<std::string, rt::Isa>{{"avx2", rt::Isa::Avx2},
                                         {"avx512", rt::Isa::Avx512},
                                         {"avx512bf16", rt::Isa::Avx512Bf16}}));
  app.add_flag("--unpacked", options.unpacked, "Leave rhs row-major");
  app.add_option("--megabytes", options.megabytes,
                 "Cycle through this much of weights; 0 reuses one matrix");
  CLI11_PARSE(app, argc, argv);
  measure(options);
} catch (const std::exception &error) {
  std::fprintf(stderr, "fp8-bench-matmul: %s\n", error.what());
  return 1;
}
