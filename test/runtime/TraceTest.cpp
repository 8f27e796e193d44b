//===- TraceTest.cpp - Clocks, and the life of a trace --------------------===//

#include "Support.h"

#include "comm/Threads.h"
#include "fp8rt/Tracing.h"
#include "trace/Clocks.h"

namespace fp8::rt::test {
namespace {

/// Each reading advances the one true time by 1, so no load can blur it.
TEST(Clocks, AreComparedWithThatOfRankZero) {
  constexpr Nanoseconds ahead[] = {5'000, 5'000, -7'000'000'000, 90'000};
  auto links = createThreadCommunicators({0, 1, 2, 3}, patience);
  std::atomic<Nanoseconds> time = 0;
  inParallel(4, [&](unsigned rank) {
    ClockReading reading =
        compareClocks(*links[rank], [&] { return ++time + ahead[rank]; });
    Nanoseconds error = reading.leaders - reading.ours - ahead[0] + ahead[rank];
    EXPECT_LE(std::abs(error), ahead[rank] == ahead[0] ? 0 : 1) << rank;
  });
}

TEST(Clocks, DriftIsSpreadOverTheTrace) {
  ClockReading first{1'000, 50'000}, last{2'000, 51'010};
  EXPECT_EQ(toLeadersTime(1'000, first, last), 50'000);
  EXPECT_EQ(toLeadersTime(1'300, first, last), 50'303);
  EXPECT_EQ(toLeadersTime(2'000, first, last), 51'010);
  EXPECT_EQ(toLeadersTime(1'300, first, first), 50'300);
}

TEST(Traces, OneRecordsAtATime) {
  TemporaryFolder folder;
  std::string path = folder.path / "trace.json";
  std::optional<fp8rt::Trace> first(std::in_place);
  EXPECT_THAT(errorOf([] { fp8rt::Trace second; }), HasSubstr("another trace"));
  EXPECT_EQ(first->finish(path), 0);
  EXPECT_THAT(readFile(path), HasSubstr("\"traceEvents\":[\n]"));

  // One that has finished has no say over the next.
  fp8rt::Trace second;
  EXPECT_THAT(errorOf([&] { first->finish(path); }), HasSubstr("already"));
  first.reset();
  EXPECT_THAT(errorOf([&] { second.finish(folder.path / "no" / "such"); }),
              HasSubstr("cannot write"));
}

TEST(Traces, RefuseNull) {
  auto errorFrom = [](fp8rt_status status) {
    return errorOf([&] { fp8rt::check(status); });
  };
  fp8rt::Trace trace;
  EXPECT_THAT(errorFrom(fp8rt_trace_start(nullptr, 0, nullptr)),
              HasSubstr("'trace' is null"));
  EXPECT_THAT(errorFrom(fp8rt_trace_finish(nullptr, "x", nullptr)),
              HasSubstr("'trace' is null"));
  EXPECT_THAT(errorFrom(fp8rt_trace_finish(trace.get(), nullptr, nullptr)),
              HasSubstr("'path' is null"));
  fp8rt_trace_free(nullptr);
}

} // namespace
} // namespace fp8::rt::test
