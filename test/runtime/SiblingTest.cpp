//===- SiblingTest.cpp - Programs that share weights and state ------------===//

#include "Execution.h"

namespace fp8::rt::test {
namespace {

using enum fb::Role;
using fb::CollectiveKind::AllReduce;

constexpr size_t bytes = 64 * sizeof(float);

/// y = direct + the sum over the ranks of each wide weight, which `prepare`
/// takes. A weight's letter is its key.
Draft model(Draft draft, std::string_view wide) {
  fb::Slice sum = draft.tensor("direct", Weight, {64});
  for (char letter : wide) {
    fb::Slice prepared = draft.prepared(bytes, letter),
              next = draft.scratch(bytes);
    draft.current = draft.prepare;
    draft.collective(AllReduce, 0, {draft.tensor({letter}, Weight, {64})},
                     {prepared});
    draft.current = draft.main;
    draft.add(sum, prepared, next);
    sum = next;
  }
  draft.copy(sum, draft.tensor("y", Output, {64}));
  return draft;
}

/// s += step.
Draft counter(Draft draft, int64_t size = 64) {
  fb::Slice s = draft.tensor("s", State, {size}),
            next = draft.scratch(s.bytes());
  draft.add(s, draft.tensor("step", Input, {size}), next);
  draft.copy(next, s);
  return draft;
}

Values weights(float scale = 1) {
  Values values;
  values.with("direct", {64}, Floats(64, scale))
      .with("a", {64}, Floats(64, 10 * scale))
      .with("b", {64}, Floats(64, 100 * scale));
  return values;
}

/// Calls often enough for a GPU to replay a graph.
void expectOutput(fp8rt::Session &session, float value) {
  Held y({}, {64}, Floats(64));
  for (int round = 0; round < 3; ++round) {
    call(session, {}, {y});
    EXPECT_EQ(y.read(), Floats(64, value));
  }
}

/// A loan that counts its releases.
fp8rt_loan counting(std::atomic<int> &releases) {
  return {[](void *count) { ++*static_cast<std::atomic<int> *>(count); },
          &releases};
}

TEST_P(Execution, ASiblingWithKnownKeysLoadsAndPreparesNothing) {
  run(model(draftOn({2}), "ab"), weights(), [&](fp8rt::Session &first) {
    size_t ranks = apart() ? 1 : 2;
    fp8rt::Session second(model(draftOn({2}), "b").openThroughApi(), first,
                          false);
    second.load();
    expectOutput(second, 201);
    expectOutput(first, 221);
    EXPECT_EQ(second.traffic(firstRank, FP8RT_LOAD, FP8RT_ALL_REDUCE).calls,
              0U);
    fp8rt_memory_use use = second.memory();
    EXPECT_EQ(use.weights, ranks * bytes);
    EXPECT_EQ(use.prepared, ranks * 2 * bytes);
    EXPECT_EQ(use.loaded, ranks * 3 * bytes);
  });
}

TEST_P(Execution, ASiblingWithSomeKnownKeysPreparesAndOutlivesTheFirst) {
  run(model(draftOn({2}), "a"), weights(), [&](fp8rt::Session &first) {
    size_t ranks = apart() ? 1 : 2;
    expectOutput(first, 21);
    fp8rt::Session second(model(draftOn({2}), "ab").openThroughApi(), first,
                          false);
    EXPECT_THAT(errorOf([&] { second.load(); }), HasSubstr("'a' is missing"));
    second.load(weights());
    EXPECT_EQ(first.memory().prepared, ranks * 2 * bytes);
    // The arena has grown under the first one's graph.
    expectOutput(first, 21);
    {
      fp8rt::Session gone = std::move(first);
    }
    expectOutput(second, 221);
  });
}

TEST_P(Execution, AllRanksPrepareIfOneLacksAKey) {
  Draft uneven = model(draftOn({2}), "a");
  auto &own = *uneven.program.schedules.emplace_back(
      std::make_unique<fb::ScheduleT>(uneven.schedule()));
  uneven.schedule().ranks = {0};
  own.ranks = {1};
  own.prepared[0]->key = 0;
  run(model(draftOn({2}), "a"), weights(), [&](fp8rt::Session &first) {
    fp8rt::Session second(uneven.openThroughApi(), first, false);
    second.load(weights());
    EXPECT_EQ(second.traffic(firstRank, FP8RT_LOAD, FP8RT_ALL_REDUCE).calls,
              1U);
    expectOutput(second, 21);
  });
}

TEST_P(Execution, ASiblingLinksAnAxisThatTheFirstDidNotUse) {
  run(model(draftOn({2}), ""), weights(), [&](fp8rt::Session &first) {
    fp8rt::Session second(model(draftOn({2}), "b").openThroughApi(), first,
                          false);
    second.load(weights());
    expectOutput(second, 201);
  });
}

TEST_P(Execution, ReloadingReachesEverySibling) {
  run(model(draftOn({2}), "ab"), weights(), [&](fp8rt::Session &first) {
    fp8rt::Session second(model(draftOn({2}), "a").openThroughApi(), first,
                          false);
    second.load();
    expectOutput(first, 221);
    expectOutput(second, 21);
    EXPECT_THAT(errorOf([&] {
                  second.reload(Values()
                                    .with("direct", {64}, Floats(64))
                                    .with("a", {64}, Floats(64)));
                }),
                HasSubstr("'b' is missing"));
    expectOutput(second, 21);
    second.reload(weights(3));
    expectOutput(first, 663);
    expectOutput(second, 63);
  });
}

TEST_P(Execution, StateIsSharedOnRequestAndCanBeReset) {
  fp8rt::Program program = counter(draftOn({2})).openThroughApi();
  Values five;
  five.with("s", {64}, Floats(64, 5));
  run(counter(draftOn({2})), five, [&](fp8rt::Session &first) {
    Held one({}, {64}, Floats(64, 1)), seen(here(), {64}, Floats(64));
    auto expectState = [&](fp8rt::Session &session, float value) {
      session.readLocal(0, seen);
      EXPECT_EQ(seen.read(), Floats(64, value));
    };
    call(first, {one}, {});
    fp8rt::Session sharing(program, first, true), alone(program, first, false);
    for (fp8rt::Session *session : {&sharing, &alone}) {
      session->load();
      call(*session, {one}, {});
    }
    EXPECT_EQ(first.memory().state, (apart() ? 2 : 4) * bytes);
    first.reload(Values());
    expectState(first, 7);
    sharing.resetState();
    expectState(first, 0);
    expectState(alone, 1);
    alone.resetState(five);
    expectState(alone, 5);
  });
}

TEST_P(Execution, TrainedStateMustBeGivenAndCanBeWrittenAndGathered) {
  Draft draft = draftOn({2});
  fb::Slice w = draft.tensor("w", State, {2, 3}, 8),
            moment = draft.tensor("moment", State, {2});
  draft.cut(w, 1, {0}, {{0, 2}, {2, 1}});
  draft.program.tensors[w.index()]->trained = true;
  draft.program.tensors[w.index()]->aliases = {"tied"};
  EXPECT_TRUE(draft.openThroughApi().tensor(w.index()).trained);
  EXPECT_FALSE(draft.openThroughApi().tensor(moment.index()).trained);

  start(draft, [&](fp8rt::Session &session) {
    auto expectState = [&](fb::Slice state, const Floats &expected) {
      Floats whole(expected.size());
      session.gather(state.index(), std::as_writable_bytes(std::span(whole)));
      EXPECT_EQ(whole, expected);
    };
    auto isMissing = HasSubstr("weight 'w' (or 'tied') is missing");
    EXPECT_THAT(errorOf([&] { session.load(); }), isMissing);
    session.load(Values().with("tied", {2, 3}, ramp(6)));
    EXPECT_THAT(errorOf([&] { session.resetState(); }), isMissing);
    session.writeState(Values().with("moment", {2}, Floats(2, 7)));
    expectState(w, ramp(6));
    session.writeState(Values().with("w", {2, 3}, ramp(6, 10)));
    expectState(w, ramp(6, 10));
    expectState(moment, Floats(2, 7));
  });
}

TEST_P(Execution, ALentWeightIsReadInPlaceUntilItIsReplaced) {
  start(model(draftOn({1}), "a"), [&](fp8rt::Session &session) {
    Held direct(here(), {64}, Floats(64, 1)), a(here(), {64}, Floats(64, 10));
    std::atomic<int> directReleases = 0, wideReleases = 0;
    {
      fp8rt::Tensors lent;
      fp8rt_loan directLoan = counting(directReleases),
                 wideLoan = counting(wideReleases);
      lent.put("direct", direct, &directLoan);
      lent.put("a", a, &wideLoan);
      session.load(lent);
    }
    EXPECT_EQ(wideReleases, 1);
    EXPECT_EQ(directReleases, 0);
    EXPECT_EQ(session.memory().borrowed, bytes);
    EXPECT_EQ(session.memory().weights, 0U);
    direct.write(Floats(64, 2));
    expectOutput(session, 12);

    fp8rt::Tensors given;
    given.put("direct", direct);
    given.put("a", a);
    session.reload(given);
    EXPECT_EQ(directReleases, 1);
    direct.write(Floats(64, 3));
    expectOutput(session, 12);
  });
}

TEST_P(Execution, WeightsInDeviceMemoryAreCutAndConverted) {
  Draft draft = draftOn({2});
  fb::Slice s = draft.tensor("s", State, {2, 4}, {}, fb::DType::F64);
  draft.cut(s, 1, {0}, {{0, 1}, {1, 3}});
  start(draft, [&](fp8rt::Session &session) {
    Held whole(here(), {2, 4}, ramp(8));
    fp8rt::Tensors given;
    given.put("s", whole);
    session.load(given);
    expectRead(session, s, std::vector<double>{0, 1, 2, 3, 4, 5, 6, 7});
  });
}

TEST(Sibling, IsRefusedForAnotherLayoutOrFormOfState) {
  fp8rt::Session first(counter(Draft("cpu", {2})).openThroughApi());
  auto errorWith = [&](const Draft &draft, bool sharesState) {
    return errorOf(
        [&] { fp8rt::Session(draft.openThroughApi(), first, sharesState); });
  };
  EXPECT_THAT(errorWith(Draft("cpu", {3}), false),
              HasSubstr("cpu with mesh [axis0=3] cannot be the sibling of one "
                        "for cpu with mesh [axis0=2]"));
  EXPECT_THAT(errorWith(Draft("sm_89", {2}), false), HasSubstr("for sm_89"));
  EXPECT_THAT(errorWith(counter(Draft("cpu", {2}), 32), true),
              HasSubstr("state 's' cannot be shared: it is f32[64], and this "
                        "program needs f32[32]"));
  EXPECT_EQ(errorWith(counter(Draft("cpu", {2}), 32), false), "no error");
  EXPECT_FALSE(first.hasEnded());
}

TEST(Sibling, AWeightWithOtherCutsIsAnotherCopy) {
  auto reading = [](unsigned dim) {
    Draft draft("cpu", {2});
    fb::Slice w = draft.tensor("w", Weight, {2, 2}, 8),
              y = draft.tensor("y", Output, {4}, 8);
    draft.cut(w, dim, {0}, {{0, 1}, {1, 1}});
    draft.cut(y, 0, {0}, {{0, 2}, {2, 2}});
    draft.copy(w, y);
    return draft.openThroughApi();
  };
  fp8rt::Session rows(reading(0)), columns(reading(1), rows, false);
  Held y({}, {4}, Floats(4));
  for (fp8rt::Session *session : {&rows, &columns}) {
    session->load(Values().with("w", {2, 2}, ramp(4)));
    call(*session, {}, {y});
  }
  EXPECT_THAT(y.read(), ElementsAre(0, 2, 1, 3));
}

TEST(Sibling, DifferentProgramsAreCaughtOnEachRankAndEndTheFamily) {
  TemporaryFolder folder;
  inParallel(2, [&](unsigned rank) {
    fp8rt::Session first(Draft("cpu", {2}).openThroughApi(),
                         asRank(rank, 2, folder.path));
    fp8rt::Program own =
        counter(Draft("cpu", {2}), 32 << rank).openThroughApi();
    EXPECT_THAT(errorOf([&] { fp8rt::Session(own, first, false); }),
                HasSubstr("different programs"));
    EXPECT_TRUE(first.hasEnded());
  });
}

} // namespace
} // namespace fp8::rt::test
