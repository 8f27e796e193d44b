//===- Attention.cpp - Times the CPU's attention alone --------------------===//

#include "cpu/attention/Attention.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <omp.h>

#include <algorithm>
#include <random>

using namespace fp8;

namespace {

struct Options {
  std::vector<size_t> queries{1, 512};
  size_t keys = 512, heads = 9, keyHeads = 3, depth = 64;
  size_t megabytes = 256;
  bool gradient = false;
};

std::vector<float> randomFloats(size_t count) {
  std::vector<float> values(count);
  std::minstd_rand random(count);
  std::normal_distribution<float> normal;
  std::ranges::generate(values, [&] { return normal(random); });
  return values;
}

std::unique_ptr<rt::AttentionPlan>
makePlan(rt::Attention &attention, const Options &options, size_t queries) {
  fb::AttentionT step;
  step.batch = 1;
  step.queries = queries;
  step.keys = options.keys;
  step.heads = options.heads;
  step.key_heads = options.keyHeads;
  step.depth = step.value_depth = options.depth;
  step.scale = 1 / std::sqrt(float(options.depth));
  step.causal = true;
  flatbuffers::FlatBufferBuilder builder;
  const fb::Attention &stored = *flatbuffers::GetTemporaryPointer(
      builder, fb::CreateAttention(builder, &step));
  return options.gradient ? attention.planGradient(stored)
                          : attention.plan(stored);
}

void measure(const Options &options) {
  if (options.heads % options.keyHeads != 0 ||
      std::ranges::max(options.queries) > options.keys)
    throw std::invalid_argument(
        "key heads must divide heads, and queries cannot outnumber keys");
  rt::Attention attention(rt::detectIsa(), omp_get_max_threads());
  // Copies of one cache, to be used in turn so that each comes from memory.
  size_t half = options.keys * options.keyHeads * options.depth;
  size_t bytes = 2 * half * sizeof(float);
  std::vector caches((options.megabytes << 20) / bytes + 1,
                     randomFloats(2 * half));

  fmt::print("{:>8} {:>10} {:>8} {:>11}\n", "queries", "median ms", "GFLOP/s",
             "cache GB/s");
  for (size_t queries : options.queries) {
    auto plan = makePlan(attention, options, queries);
    std::vector query = randomFloats(queries * options.heads * options.depth);
    std::vector<float> result(query.size()), ofCache(2 * half);
    std::vector given = randomFloats(query.size());
    auto position = int64_t(options.keys - queries);

    std::vector<double> times;
    for (double total = 0; total < 0.3 || times.size() < 7;) {
      const float *cache = caches[times.size() % caches.size()].data();
      double start = omp_get_wtime();
      plan->run({query.data(), cache, cache + half, &position, nullptr,
                 result.data(), given.data(), result.data(), ofCache.data(),
                 &ofCache[half]});
      total += times.emplace_back(omp_get_wtime() - start);
    }
    std::ranges::sort(times);
    double seconds = times[times.size() / 2];
    size_t products = options.gradient ? 5 : 2;
    double visibleKeys = position + (queries + 1) / 2.0;
    fmt::print("{:>8} {:>10.3f} {:>8.1f} {:>11.1f}\n", queries, seconds * 1e3,
               2 * products * query.size() * visibleKeys / seconds / 1e9,
               bytes / seconds / 1e9);
  }
}

} // namespace

int main(int argc, char **argv) try {
  Options options;
  CLI::App app("Times causal f32 attention of a cache's last tokens.");
  app.add_option("--queries", options.queries)->check(CLI::PositiveNumber);
  app.add_option("--keys", options.keys)->check(CLI::PositiveNumber);
  app.add_option("--heads", options.heads)->check(CLI::PositiveNumber);
  app.add_option("--key-heads", options.keyHeads)->check(CLI::PositiveNumber);
  app.add_option("--depth", options.depth)->check(CLI::PositiveNumber);
  app.add_option("--megabytes", options.megabytes,
                 "Cycle through this much of caches; 0 reuses one");
  app.add_flag("--gradient", options.gradient, "Time the backward pass");
  CLI11_PARSE(app, argc, argv);
  measure(options);
} catch (const std::exception &error) {
  std::fprintf(stderr, "fp8-bench-attention: %s\n", error.what());
  return 1;
}
