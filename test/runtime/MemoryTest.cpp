//===- MemoryTest.cpp - What loading and running take ---------------------===//

#include "Draft.h"

#include "executor/Executor.h"

#include <atomic>

static std::atomic<size_t> heapAllocations;

// These replace the allocator of the whole test program, and of libfp8rt in it.
void *operator new(size_t bytes) {
  ++heapAllocations;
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

} // namespace

} // namespace fp8::rt::test
