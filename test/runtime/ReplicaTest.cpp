//===- ReplicaTest.cpp - Replicas that run programs of their own ----------===//

#include "Execution.h"

namespace fp8::rt::test {
namespace {

using enum fb::Role;

/// sum = the sum of `shared` floats over dp, beside a copy of `own` floats.
fp8rt::Program replica(unsigned tp, int64_t shared, int64_t own) {
  Draft draft("cpu", {2, tp});
  draft.program.per_replica = true;
  draft.program.mesh[0]->name = "dp";
  fb::Slice part = draft.tensor("part", Input, {shared});
  draft.collective(fb::CollectiveKind::AllReduce, 0, {part},
                   {draft.tensor("sum", Output, {shared})});
  fb::Slice x = draft.tensor("x", Input, {own});
  draft.copy(x, draft.tensor("y", Output, {own}));
  return draft.openThroughApi();
}

TEST(Replica, MayDifferFromOthersInAllButItsCollectives) {
  TemporaryFolder folder;
  inParallel(2, [&](unsigned rank) {
    int64_t own = 1 + rank;
    fp8rt::Session session(replica(1, 2, own), asRank(rank, 2, folder.path));
    session.load(Values());
    Held part({}, {2}, Floats{1, float(rank)}), sum({}, {2}, Floats(2));
    Held x({}, {own}, Floats(own, 5)), y({}, {own}, Floats(own));
    call(session, {part, x}, {sum, y});
    EXPECT_THAT(sum.read(), ElementsAre(2, 1));
    EXPECT_EQ(y.read(), Floats(own, 5));
  });
}

TEST(Replica, OtherCollectivesAreCaughtOnEachRank) {
  TemporaryFolder folder;
  inParallel(2, [&](unsigned rank) {
    fp8rt::Session first(replica(1, 2, 1), asRank(rank, 2, folder.path));
    EXPECT_THAT(
        errorOf([&] { fp8rt::Session(replica(1, 2 + rank, 1), first, false); }),
        HasSubstr("has collectives over dp"));
  });
}

TEST(Replica, ItsOwnRanksMustHoldOneProgram) {
  TemporaryFolder folder;
  inParallel(4, [&](unsigned rank) {
    fp8rt::Program program = replica(2, 2, rank == 3 ? 2 : 1);
    EXPECT_THAT(
        errorOf([&] { fp8rt::Session(program, asRank(rank, 4, folder.path)); }),
        AllOf(HasSubstr("rank 2 has program"),
              HasSubstr("rank 3 has program")));
  });
}

} // namespace
} // namespace fp8::rt::test
