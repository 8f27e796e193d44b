//===- MemoryTest.cpp - What loading and running take ---------------------===//

#include "Draft.h"

#include "cuda/Cuda.h"
#include "executor/Executor.h"

#include <dlfcn.h>
#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <barrier>

static std::atomic<size_t> heapAllocations;
/// The allocation of this number fails. They count from 1.
static std::atomic<size_t> doomedAllocation;

// These replace the allocator of the whole test program, and of libfp8rt in it.
void *operator new(size_t bytes) {
  if (++heapAllocations == doomedAllocation)
    throw std::bad_alloc();
  if (void *memory = std::malloc(bytes))
    return memory;
  throw std::bad_alloc();
}
void operator delete(void *memory) noexcept { std::free(memory); }
void operator delete(void *memory, size_t) noexcept { std::free(memory); }

namespace fp8::rt::test {
namespace {

using enum fb::Role;

TEST(Memory, ACallAllocatesNothing) {
  Setting clean("FP8RT_POISON", "0");
  Draft draft("cpu", {2});
  fb::Slice s = draft.tensor("s", State, {256, 256}),
            y = draft.tensor("y", Output, {256, 256});
  fb::Slice twice = draft.scratch(s.bytes()),
            product = draft.scratch(s.bytes());
  draft.add(s, s, twice);
  draft.matmul(256, 256, 256, twice, s, product);
  draft.collective(fb::CollectiveKind::AllReduce, 0, {product}, {y});
  fp8rt::Session session(draft.openThroughApi());
  session.load();
  Floats result(256 * 256);
  std::array<int64_t, 2> shape{256, 256};
  fp8rt_buffer output{result.data(), FP8RT_F32, shape.size(), shape.data()};

  size_t before = heapAllocations;
  session.run(0);
  session.call(0, {}, {&output, 1});
  EXPECT_EQ(heapAllocations, before);
  EXPECT_GT(before, 0U);
}

TEST(Memory, PoisonShowsWhatAProgramLeavesUnwritten) {
  Setting poisoned("FP8RT_POISON", "1");
  Draft draft;
  auto output = [&](const char *name) {
    return draft.tensor(name, Output, {1}, {}, fb::DType::I32);
  };
  fb::Slice unwritten = output("unwritten"), fromArena = output("arena"),
            fromPrepared = output("prepared");
  fb::Slice scratch = draft.scratch(4);
  draft.copy(scratch, fromArena);
  draft.copy(draft.prepared(4), fromPrepared);
  // What one call leaves in the arena must not reach the next.
  draft.copy(draft.tensor("zero", State, {1}), scratch);
  fp8rt::Session session(draft.openThroughApi());
  session.load();
  session.run(0);
  session.run(0);
  for (fb::Slice tensor : {unwritten, fromArena, fromPrepared})
    EXPECT_THAT(read<int32_t>(session, tensor, 1), ElementsAre(-1));
}

/// Counts the bytes that are allocated, and does no work.
struct Ledger final : Device {
  Buffer allocate(size_t bytes) override {
    peak = std::max(peak, held += bytes);
    return {new std::byte[bytes], [this, bytes](std::byte *memory) {
              held -= bytes;
              delete[] memory;
            }};
  }
  std::unique_ptr<MatmulPlan> plan(const fb::Matmul &) override { return {}; }
  std::unique_ptr<AttentionPlan> plan(const fb::AttentionGradient &) override {
    return {};
  }
  std::unique_ptr<AttentionPlan> plan(const fb::Attention &) override {
    return {};
  }
  std::unique_ptr<Event> createEvent() override { return {}; }
  void upload(void *, const void *, size_t) override {}
  void download(void *, const void *, size_t) override {}
  void launch(unsigned, std::span<void *const>) override {}
  void pack(const fb::PackMatrix &, const void *, void *) override {}
  void copy(void *, const void *, size_t) override {}
  void replay(uint64_t, const std::function<void()> &) override {}
  void synchronize(const std::function<void()> &) override {}

  size_t held = 0, peak = 0;
};

TEST(Memory, WideWeightsComeOneAtATimeAndDoNotStay) {
  constexpr size_t wide = 4096, narrow = 1024, prepareArena = 512,
                   mainArena = 256;
  Draft draft;
  draft.scratch(mainArena);
  draft.current = draft.prepare;
  draft.scratch(prepareArena);
  TensorSet weights;
  std::vector<std::byte> data(wide / 2);
  std::vector<std::pair<fb::Slice, fb::Slice>> casts;
  for (const char *name : {"w1", "w2", "w3"}) {
    casts.emplace_back(draft.tensor(name, Weight, {wide / 4}, narrow),
                       draft.prepared(narrow));
    // A weight that is converted cannot be read in place.
    weights.add(name, {fb::DType::F16, {wide / 4}, data});
  }
  // As when all weights' maxima are found before any is cast.
  for (int pass = 0; pass < 2; ++pass)
    for (auto [weight, codes] : casts)
      draft.copy(weight, codes);

  auto program = draft.open();
  Ledger ledger;
  Pool pool;
  Executor executor(*program, 0, ledger, {}, {pool, pool}, [] {});
  executor.load(weights, /*prepares=*/true);
  EXPECT_EQ(ledger.peak, 3 * narrow + prepareArena + wide);
  EXPECT_EQ(ledger.held, 3 * narrow + mainArena);
}

TEST(Memory, ATensorLargerThanTheStagingBufferIsConvertedWhole) {
  Draft draft("cpu", {2});
  constexpr int64_t rows = 1000, columns = 701;
  fb::Slice s = draft.tensor("s", State, {rows, columns});
  draft.cut(s, 1, {0}, {{0, 400}, {400, 301}});
  Floats expected = ramp(rows * columns);
  TemporaryFolder folder;
  Values()
      .with("s", {rows, columns},
            std::vector<double>(expected.begin(), expected.end()), FP8RT_F64)
      .save(folder.path / "s");
  fp8rt::Session session(draft.openThroughApi());
  session.load(fp8rt::Tensors(folder.path / "s"));
  EXPECT_EQ(read(session, s, expected.size()), expected);
}

/// Every kind of buffer and step, with a sum over all ranks.
class Workload {
public:
  Workload(const char *target, unsigned ranks, int64_t idleFloats) {
    Draft draft(target, {ranks});
    fb::Slice w = draft.tensor("w", Weight, {16, 16}),
              x = draft.tensor("x", Input, {16, 16}),
              y = draft.tensor("y", Output, {16, 16});
    for (const char *name : {"s1", "s2", "s3"})
      draft.tensor(name, State, {idleFloats});
    fb::Slice ready = draft.prepared(w.bytes()),
              twice = draft.scratch(x.bytes()),
              product = draft.scratch(y.bytes());
    draft.add(x, x, twice);
    draft.matmul(16, 16, 16, twice, ready, product);
    draft.collective(fb::CollectiveKind::AllReduce, 0, {product}, {y});
    draft.current = draft.prepare;
    draft.copy(w, ready);
    file = draft.serialize();
    weights.with("w", {16, 16}, ones);
    expected.assign(ones.size(), 32.F * float(ranks));
  }

  fp8rt::Session open(const fp8rt::SessionOptions &options = {}) const {
    fp8rt::Session session(fp8rt::Program(asBytes(file)), options);
    session.load(weights);
    return session;
  }

  /// Allocates nothing of its own, unless the result is wrong.
  void step(fp8rt::Session &session) const {
    std::array<float, 256> result{};
    std::array<int64_t, 2> shape{16, 16};
    fp8rt_buffer input{const_cast<float *>(ones.data()), FP8RT_F32, 2,
                       shape.data()},
        output{result.data(), FP8RT_F32, 2, shape.data()};
    session.call(0, {&input, 1}, {&output, 1});
    if (!std::ranges::equal(result, expected))
      throw Error("wrong result");
  }

private:
  std::string file;
  Values weights;
  Floats ones = Floats(256, 1), expected;
};

/// The simulator's buffers on all its GPUs.
int64_t countGpuBuffers() {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!driver)
    return 0;
  auto *counter = reinterpret_cast<int64_t (*)(const char *)>(
      dlsym(driver, "fp8simCounter"));
  dlclose(driver);
  return counter("allocations") - counter("frees");
}

struct Footprint {
  static int64_t countEntries(const char *folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  }

  static int64_t residentBytes() {
    int64_t mapped = 0, pages = 0;
    std::ifstream("/proc/self/statm") >> mapped >> pages;
    return pages * getpagesize();
  }

  int64_t files = countEntries("/proc/self/fd");
  int64_t threads = countEntries("/proc/self/task");
  int64_t mappings = std::ranges::count(readFile("/proc/self/maps"), '\n');
  int64_t gpuBuffers = countGpuBuffers();
  int64_t resident = residentBytes();
  int64_t heap = mallinfo2().uordblks + mallinfo2().hblkhd;
};

/// The slack is for the caches of malloc and of threads' stacks. It is less
/// than one leak of the smallest size in each of 1,000 rounds.
void expectFlat(const Footprint &before, const Footprint &after) {
  testing::Test::RecordProperty("heap_growth", after.heap - before.heap);
  EXPECT_EQ(after.files, before.files);
  EXPECT_EQ(after.gpuBuffers, before.gpuBuffers);
  EXPECT_LT(after.threads - before.threads, 8);
  // Sanitizers hold on to freed memory, and find leaks themselves.
#if !__has_feature(address_sanitizer) && !__has_feature(thread_sanitizer)
  EXPECT_LT(after.heap - before.heap, 30'000);
  EXPECT_LT(after.mappings - before.mappings, 32);
  EXPECT_LT(after.resident - before.resident, 8 << 20);
#endif
}

struct Layout {
  const char *name, *target;
  unsigned ranks, sessions;
  /// Fewer where ranks wait for sockets or files.
  int steps, loads;
};

class Flat : public testing::TestWithParam<Layout> {
protected:
  /// Measures while every session's thread is between rounds.
  template <typename Start>
  static void repeat(int rounds, Start start) {
    const Layout &layout = GetParam();
    Workload workload(layout.target, layout.ranks, 32 << 10);
    Setting clean("FP8RT_POISON", "0");
    TemporaryFolder folder;
    // The simulator remembers each context that ends, so the host keeps them.
    std::vector<std::shared_ptr<Accelerator>> gpus;
    while (layout.target != std::string_view("cpu") &&
           gpus.size() < layout.ranks)
      gpus.push_back(openGpu({.ordinal = unsigned(gpus.size())}));
    std::vector<Footprint> footprints;
    footprints.reserve(2);
    std::barrier pause(layout.sessions,
                       [&]() noexcept { footprints.emplace_back(); });
    inParallel(layout.sessions, [&](unsigned rank) {
      fp8rt::SessionOptions options;
      options.threads = 2 * layout.ranks;
      if (layout.sessions > 1)
        options = asRank(rank, layout.sessions, folder.path);
      try {
        auto round = start(workload, options);
        for (int count : {20, rounds}) {
          for (int done = 0; done < count; ++done)
            round();
          pause.arrive_and_wait();
        }
      } catch (...) {
        pause.arrive_and_drop();
        throw;
      }
    });
    ASSERT_EQ(footprints.size(), 2U);
    expectFlat(footprints[0], footprints[1]);
  }
};

TEST_P(Flat, OverSteps) {
  repeat(GetParam().steps, [](const Workload &workload, const auto &options) {
    return [&workload, session = workload.open(options)]() mutable {
      workload.step(session);
    };
  });
}

TEST_P(Flat, OverLoads) {
  repeat(GetParam().loads, [](const Workload &workload, const auto &options) {
    return [&] {
      fp8rt::Session session = workload.open(options);
      // A GPU's second call makes a graph.
      workload.step(session);
      workload.step(session);
    };
  });
}

INSTANTIATE_TEST_SUITE_P(
    Memory, Flat,
    testing::Values(Layout{"Threads", "cpu", 2, 1, 10'000, 1'000},
                    Layout{"Gloo", "cpu", 2, 2, 2'000, 50},
                    Layout{"OneGpu", "sm_89", 1, 1, 10'000, 1'000},
                    Layout{"TwoGpus", "sm_89", 2, 1, 1'000, 50}),
    [](const auto &info) { return info.param.name; });

TEST(Memory, EachAllocationOnTheHostFailsInTurn) {
  Setting clean("FP8RT_POISON", "0");
  Workload workload("cpu", 3, 1);
  auto useOnce = [&] {
    fp8rt::Session session = workload.open();
    workload.step(session);
  };
  useOnce();
  Footprint before;
  size_t failures = 0;
  for (bool wasReached = true; wasReached && !HasFailure(); ++failures) {
    doomedAllocation = heapAllocations + failures + 1;
    try {
      useOnce();
      wasReached = heapAllocations >= doomedAllocation.exchange(0);
    } catch (const std::exception &thrown) {
      doomedAllocation = 0;
      EXPECT_THAT(thrown.what(), HasSubstr("out of memory")) << failures;
    }
  }
  EXPECT_GT(failures, 100U);
  expectFlat(before, {});
}

TEST(Memory, EachBufferOnAGpuFailsInTurn) {
  Setting clean("FP8RT_POISON", "0");
  Workload workload("sm_89", 2, (1 << 20) / sizeof(float));
  int64_t buffers = countGpuBuffers();
  for (int mebibytes = 0; mebibytes < 100; ++mebibytes) {
    Setting size("FP8SIM_MEMORY_MIB", std::to_string(mebibytes).c_str());
    std::string error = errorOf([&] {
      fp8rt::Session session = workload.open();
      workload.step(session);
    });
    EXPECT_EQ(countGpuBuffers(), buffers);
    if (error == "no error") {
      EXPECT_GE(mebibytes, 4);
      return;
    }
    ASSERT_THAT(error, HasSubstr("out of memory on GPU"));
  }
  FAIL() << "100 MiB were not enough";
}

} // namespace

} // namespace fp8::rt::test
