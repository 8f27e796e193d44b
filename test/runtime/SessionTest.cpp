//===- SessionTest.cpp - Programs run on every target and layout ----------===//

#include "Execution.h"
#include "cuda/Gpu.h"

namespace fp8::rt::test {
namespace {

using enum fb::CollectiveKind;
using fb::Role::Input, fb::Role::Output, fb::Role::Weight, fb::Role::Constant,
    fb::Role::State;
using fb::Stream::Compute, fb::Stream::Communication;

TEST_P(Execution, ARowwiseLinearOnUnevenShards) {
  // Rank 0 holds two columns, rank 1 one, and rank 2 none.
  Draft draft = draftOn({3});
  fb::Slice x = draft.tensor("x", Input, {2, 3}),
            w = draft.tensor("w", Weight, {2, 3}),
            y = draft.tensor("y", Output, {2, 2});
  fb::Slice zeros = draft.tensor("zeros", Constant, {2, 2});
  draft.program.tensors.back()->data.resize(16);
  for (fb::Slice tensor : {x, w})
    draft.cut(tensor, 1, {0}, {{0, 2}, {2, 1}, {3, 0}});
  for (unsigned rank : {0, 1}) {
    if (rank > 0)
      draft.current = draft.separate(rank);
    size_t k = 2 - rank;
    fb::Slice partial = draft.scratch(16);
    draft.matmul(2, 2, k, {x.space(), x.index(), 0, 8 * k},
                 {w.space(), w.index(), 0, 8 * k}, partial);
    draft.collective(AllReduce, 0, {partial}, {y});
  }
  draft.current = draft.separate(2);
  draft.collective(AllReduce, 0, {zeros}, {y});

  run(draft, Values().with("w", {2, 3}, Floats{1, 10, 100, 2, 0, -1}),
      [&](fp8rt::Session &session) {
        session.setInputs(0, Values().with("x", {2, 3}, ramp(6, 1)));
        session.run(0);
        expectRead(session, y, Floats{321, -1, 654, 2});
      });
}

TEST_P(Execution, APartIsItsRangesInOrder) {
  // Rows are cut over axis 0, and columns over axis 1 in two parts each.
  Draft draft = draftOn({2, 2});
  fb::Slice s = draft.tensor("s", State, {2, 6, 2}, 24),
            y = draft.tensor("y", Output, {4, 6}, 24);
  draft.cut(s, 1, {1}, {{0, 2}, {4, 1}, {2, 2}, {5, 1}}, 2);
  draft.cut(s, 0, {0}, {{0, 1}, {1, 1}});
  draft.cut(y, 0, {1, 0}, {{0, 1}, {1, 1}, {2, 1}, {3, 1}});
  draft.copy(s, y);

  run(draft, Values().with("s", {2, 6, 2}, ramp(24)),
      [&](fp8rt::Session &session) {
        session.run(0);
        expectRead(session, y,
                   Floats{0, 1, 2, 3, 8,  9,  12, 13, 14, 15, 20, 21,
                          4, 5, 6, 7, 10, 11, 16, 17, 18, 19, 22, 23});
        expectRead(session, s, ramp(24));
      });
}

TEST_P(Execution, EachAxisHasItsOwnGroupsAndCoordinates) {
  // Rank r holds 2^r.
  Draft draft = draftOn({2, 3});
  fb::Slice x = draft.tensor("x", Weight, {6}, 4);
  std::vector<fb::Slice> sums, positions;
  for (unsigned axis : {0, 1}) {
    sums.push_back(draft.tensor(fmt::format("sum{}", axis), Output, {6}, 4));
    positions.push_back(draft.tensor(fmt::format("position{}", axis), Output,
                                     {6}, 8, fb::DType::I64));
    draft.collective(AllReduce, axis, {x}, {sums[axis]});
    draft.copy({fb::Space::Coordinate, axis, 0, 8}, positions[axis]);
  }
  for (fb::Slice tensor : {x, sums[0], sums[1], positions[0], positions[1]})
    draft.cut(tensor, 0, {0, 1},
              {{0, 1}, {1, 1}, {2, 1}, {3, 1}, {4, 1}, {5, 1}});

  run(draft, Values().with("x", {6}, Floats{1, 2, 4, 8, 16, 32}),
      [&](fp8rt::Session &session) {
        session.run(0);
        expectRead(session, sums[0], Floats{9, 18, 36, 9, 18, 36});
        expectRead(session, sums[1], Floats{7, 7, 7, 56, 56, 56});
        expectRead<int64_t>(session, positions[0], {0, 0, 0, 1, 1, 1});
        expectRead<int64_t>(session, positions[1], {0, 1, 2, 0, 1, 2});
      });
}

TEST_P(Execution, StreamsWaitForEachOtherOnEveryCall) {
  Draft draft = draftOn({2});
  fb::Slice x = draft.tensor("x", Input, {32}),
            y = draft.tensor("y", Output, {32});
  fb::Slice twice = draft.scratch(128), sum = draft.scratch(128),
            overlapped = draft.scratch(128);
  draft.add(x, x, twice);
  draft.wait(0, Communication);
  draft.collective(AllReduce, 0, {twice}, {sum}, Communication);
  draft.add(x, twice, overlapped);
  draft.wait(2, Compute);
  draft.add(sum, overlapped, y);

  run(draft, Values(), [&](fp8rt::Session &session) {
    for (float first : {1.F, 2.F, 3.F, 4.F}) {
      session.setInputs(0, Values().with("x", {32}, ramp(32, first)));
      session.run(0);
      expectRead(session, y, ramp(32, 7 * first, 7));
      fp8rt_traffic traffic = session.traffic(firstRank, 0, FP8RT_ALL_REDUCE);
      EXPECT_EQ(traffic.calls, 1U);
      EXPECT_EQ(traffic.bytes, 128U);
    }
  });
}

TEST_P(Execution, PrepareRunsOnceAndStateLasts) {
  // p = 2 (a + b) + a, which needs `a` again after `b` has displaced it.
  Draft draft = draftOn({2});
  fb::Slice a = draft.tensor("a", Weight, {32}),
            b = draft.tensor("b", Weight, {32}),
            s = draft.tensor("s", State, {32});
  fb::Slice p = draft.prepared(128);
  draft.current = draft.prepare;
  fb::Slice first = draft.scratch(128), second = draft.scratch(128);
  draft.copy(a, first);
  draft.add(first, b, second);
  draft.collective(AllReduce, 0, {second}, {first}, Communication);
  draft.wait(2, Compute);
  draft.add(first, a, p);
  draft.current = draft.main;
  fb::Slice next = draft.scratch(128);
  draft.add(s, p, next);
  draft.copy(next, s);

  Values weights;
  weights.with("a", {32}, std::vector<uint16_t>(32, 0x3F80), FP8RT_BF16)
      .with("b", {32}, std::vector<double>(32, 10), FP8RT_F64);
  run(draft, weights, [&](fp8rt::Session &session) {
    for (float calls : {0.F, 1.F, 2.F, 3.F}) {
      expectRead(session, s, Floats(32, 23 * calls));
      session.run(0);
    }
    EXPECT_EQ(session.traffic(firstRank, FP8RT_LOAD, FP8RT_ALL_REDUCE).bytes,
              128U);
    EXPECT_EQ(session.traffic(firstRank, 0, FP8RT_ALL_REDUCE).calls, 0U);
  });
}

TEST_P(Execution, EveryKindOfCollectiveIsBoundAndCounted) {
  Draft draft = draftOn({2});
  fb::Slice x = draft.tensor("x", Weight, {4}, 8),
            y = draft.tensor("y", Output, {4}, 8);
  for (fb::Slice tensor : {x, y})
    draft.cut(tensor, 0, {0}, {{0, 2}, {2, 2}});
  fb::FunctionT *other = draft.separate(1);
  for (fb::FunctionT *function : {draft.main, other}) {
    draft.current = function;
    fb::Slice swapped = draft.scratch(8), whole = draft.scratch(16),
              doubled = draft.scratch(8);
    draft.collective(AllToAll, 0, {x}, {swapped});          // 1 3 | 2 4
    draft.collective(AllGather, 0, {swapped}, {whole});     // 1 3 2 4
    draft.collective(ReduceScatter, 0, {whole}, {doubled}); // 2 6 | 4 8
    draft.collective(Broadcast, 0, {doubled}, {y}).peer = 1;
    if (function == other)
      draft.collective(Recv, 0, {}, {y});
    else
      draft.collective(Send, 0, {doubled}, {}).peer = 1;
  }

  run(draft, Values().with("x", {4}, ramp(4, 1)), [&](fp8rt::Session &session) {
    session.run(0);
    expectRead(session, y, Floats{4, 8, 2, 6});
    auto bytes = [&](fp8rt_collective kind) {
      return session.traffic(firstRank, 0, kind).bytes;
    };
    EXPECT_EQ(bytes(FP8RT_ALL_TO_ALL), 8U);
    EXPECT_EQ(bytes(FP8RT_ALL_GATHER), 8U);
    EXPECT_EQ(bytes(FP8RT_REDUCE_SCATTER), 16U);
    EXPECT_EQ(bytes(FP8RT_BROADCAST), 8 * firstRank);
    EXPECT_EQ(bytes(FP8RT_SEND), 8 - 8 * firstRank);
  });
}

TEST_P(Execution, EachCallHasItsResidualSlot) {
  // The function returns what its slot held, and leaves the input there.
  Draft draft = draftOn({1});
  fb::Slice x = draft.tensor("x", Input, {1}),
            y = draft.tensor("y", Output, {1}),
            slot{fb::Space::Residual, 0, 0, 4};
  draft.copy(slot, y);
  draft.copy(x, slot);
  draft.schedule().residual_bytes = 4;
  draft.schedule().residual_slots = 2;
  draft.program.entries.push_back(
      std::make_unique<fb::EntryT>(*draft.program.entries[0]));
  auto &calls = draft.schedule()
                    .entries.emplace_back(std::make_unique<fb::SequenceT>())
                    ->calls;
  calls.push_back(std::make_unique<fb::CallT>(
      fb::CallT{.function = 1, .residual_slot = 1}));

  run(draft, Values(), [&](fp8rt::Session &session) {
    for (unsigned call = 0; call < 4; ++call) {
      session.setInputs(call % 2, Values().with("x", {1}, Floats{float(call)}));
      session.run(call % 2);
      if (call >= 2)
        expectRead(session, y, Floats{float(call - 2)});
    }
  });
}

TEST_P(Execution, TensorsThatNoStepTouchesOrThatAreEmpty) {
  Draft draft = draftOn({2});
  draft.tensor("w", Weight, {2});
  draft.tensor("x", Input, {0, 3});
  fb::Slice s = draft.tensor("s", State, {3}, {}, fb::DType::E5M2),
            y = draft.tensor("y", Output, {0});
  std::vector<uint8_t> codes{0x7F, 0x80, 1};
  run(draft, Values().with("w", {2}, ramp(2)).with("s", {3}, codes, FP8RT_E5M2),
      [&](fp8rt::Session &session) {
        session.setInputs(0, Values().with("x", {0, 3}, Floats{}));
        session.run(0);
        expectRead(session, s, codes);
        expectRead(session, y, Floats{});
      });
}

TEST(CallersStream, CallsAreQueuedOnItAndNotWaitedFor) {
  Draft draft("sm_89", {});
  fb::Slice one = draft.tensor("one", Weight, {32}),
            s = draft.tensor("s", State, {32}), next = draft.scratch(128);
  draft.add(s, one, next);
  draft.copy(next, s);

  cuda::Gpu gpu(0);
  cuda::Gpu::Scope scope(gpu);
  fp8rt::SessionOptions options;
  options.cuda_stream = CU_STREAM_LEGACY;
  fp8rt::Session session(draft.openThroughApi(), options);
  session.load(Values().with("one", {32}, Floats(32, 1)));
  // The simulator does no work until it is waited for.
  for (int call = 0; call < 4; ++call) {
    session.run(0);
    EXPECT_EQ(cuda::driver().streamQuery(CU_STREAM_LEGACY),
              CUDA_ERROR_NOT_READY);
  }
  EXPECT_EQ(read<float>(session, s, 32), Floats(32, 4));
}

TEST(CallersStream, IsRefusedOnTheCpuAndForSeveralRanks) {
  fp8rt::SessionOptions options;
  options.cuda_stream = CU_STREAM_LEGACY;
  for (const Draft &draft : {Draft("cpu", {}), Draft("sm_89", {2})})
    EXPECT_THAT([&] { fp8rt::Session(draft.openThroughApi(), options); },
                testing::ThrowsMessage<std::exception>(
                    testing::HasSubstr("CUDA stream")));
}

} // namespace

INSTANTIATE_TEST_SUITE_P(Session, Execution,
                         testing::Combine(testing::Values("cpu", "sm_89"),
                                          testing::Bool()),
                         [](const auto &info) {
                           return fmt::format(
                               "{}_{}", std::get<0>(info.param),
                               std::get<1>(info.param) ? "apart" : "together");
                         });

} // namespace fp8::rt::test
