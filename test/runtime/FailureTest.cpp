//===- FailureTest.cpp - Ranks that die, lag or differ --------------------===//

#include "Group.h"
#include "comm/Threads.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <latch>

namespace fp8::rt::test {
namespace {

void sumOne(const Member &member) {
  member.allReduce<float>({1}, fb::DType::F32);
}

auto nameOfTransport = [](const auto &info) { return nameOf(info.param); };

class AnyGroup : public testing::TestWithParam<Transport> {};

TEST_P(AnyGroup, GivesUpOnALatePeer) {
  std::latch gaveUp(1);
  std::string error;
  runGroup(GetParam(), 2, 2s, [&](Member &member) {
    if (member.group->rank() == 1)
      return gaveUp.wait();
    error = errorOf([&] { sumOne(member); });
    gaveUp.count_down();
  });
  // NCCL does not say which rank it waits for.
  EXPECT_THAT(error,
              HasSubstr(GetParam() == Transport::Nccl
                            ? "timed out after 2 s"
                            : "timed out after 2 s waiting for rank 11"));
}

TEST_P(AnyGroup, RefusesCallsAfterAbort) {
  auto errors = runGroup(GetParam(), 2, patience, [](Member &member) {
    sumOne(member);
    member.group->abort("the disk is full");
    sumOne(member);
  });
  EXPECT_THAT(errors, Each(HasSubstr("the disk is full")));
}

INSTANTIATE_TEST_SUITE_P(Failure, AnyGroup,
                         testing::Values(Transport::Threads, Transport::Gloo,
                                         Transport::Nccl),
                         nameOfTransport);

class HostGroup : public testing::TestWithParam<Transport> {};

TEST_P(HostGroup, TellsEverySurvivorWhoFailedAndWhy) {
  auto errors = runGroup(GetParam(), 4, patience, [](Member &member) {
    sumOne(member);
    if (member.group->rank() == 2)
      return member.group->abort("the disk is full");
    member.allReduce(Floats(1 << 20), fb::DType::F32);
  });
  auto told = HasSubstr("rank 12 failed: the disk is full");
  EXPECT_THAT(errors, ElementsAre(told, told, "no error", told));
}

TEST_P(HostGroup, NoticesAPeerThatLeft) {
  auto errors = runGroup(GetParam(), 2, patience, [](Member &member) {
    if (member.group->rank() == 0)
      sumOne(member);
  });
  EXPECT_THAT(errors,
              ElementsAre("rank 11 left before the work was done", "no error"));
}

TEST_P(HostGroup, ARankThatTimesOutTellsThoseWhoWaitForIt) {
  std::latch firstGaveUp(1), gaveUp(2);
  auto errors = runGroup(GetParam(), 3, 2s, [&](Member &member) {
    unsigned rank = member.group->rank();
    if (rank == 2)
      return gaveUp.wait();
    char byte = 0;
    auto receive = [&] {
      member.group->recv({nullptr, &byte, 1}, rank + 1, fb::Stream::Compute);
    };
    // Rank 0 begins to wait once rank 1 has given up.
    if (rank == 0)
      firstGaveUp.wait();
    EXPECT_THAT(errorOf(receive),
                HasSubstr("timed out after 2 s waiting for rank 12"));
    if (rank == 1)
      firstGaveUp.count_down();
    gaveUp.count_down();
  });
  EXPECT_THAT(errors, Each("no error"));
}

TEST(Failure, AThreadIsAbsentOrFailsAtEachKindOfCollective) {
  using Call = void (*)(Communicator &, Transfer);
  constexpr fb::Stream on = fb::Stream::Compute;
  static constexpr Reduction sum{fb::DType::F32, fb::Combiner::Sum};
  for (Call call : std::initializer_list<Call>{
           [](auto &group, auto each) { group.allReduce({&each, 1}, sum, on); },
           [](auto &group, auto each) { group.reduceScatter(each, sum, on); },
           [](auto &group, auto each) { group.allGather(each, on); },
           [](auto &group, auto each) { group.allToAll(each, on); },
           [](auto &group, auto each) { group.broadcast(each, 0, on); },
           [](auto &group, auto each) { group.broadcast(each, 1, on); },
           [](auto &group, auto each) { group.send(each, 1, on); },
           [](auto &group, auto each) { group.recv(each, 1, on); }}) {
    Floats source(2), result(2);
    Transfer transfer{source.data(), result.data(), sizeof(float)};
    auto absent = createThreadCommunicators({10, 11}, 20ms);
    EXPECT_EQ(errorOf([&] { call(*absent[0], transfer); }),
              "timed out after 0.02 s waiting for rank 11");
    auto failing = createThreadCommunicators({10, 11}, patience);
    std::jthread peer([&] { failing[1]->abort("the disk is full"); });
    EXPECT_EQ(errorOf([&] { call(*failing[0], transfer); }),
              "rank 11 failed: the disk is full");
  }
}

TEST_P(HostGroup, SurvivesMismatchedSizes) {
  auto errors = runGroup(GetParam(), 2, 2s, [](Member &member) {
    member.allReduce(Floats(1 + member.group->rank()), fb::DType::F32);
  });
  EXPECT_THAT(errors, Each(HasSubstr("rank 1")));
}

INSTANTIATE_TEST_SUITE_P(Failure, HostGroup,
                         testing::Values(Transport::Threads, Transport::Gloo),
                         nameOfTransport);

/// Sums a state over each axis in turn.
fp8rt::Program summingProgram(const std::string &target,
                              const std::vector<unsigned> &mesh,
                              const char *name = "s") {
  Draft draft(target, mesh);
  fb::Slice state = draft.tensor(name, fb::Role::State, {4});
  for (unsigned axis = 0; axis < mesh.size(); ++axis)
    draft.collective(fb::CollectiveKind::AllReduce, axis, {state},
                     {draft.scratch(16)});
  return draft.openThroughApi();
}

TEST(Failure, EverySurvivorNamesAKilledProcess) {
  // Rank 0 shares no axis with rank 3, and learns of it from the others.
  fp8rt::Program program = summingProgram("cpu", {2, 2});
  TemporaryFolder folder;
  auto callOften = [&](unsigned rank) {
    fp8rt::Session session(program, asRank(rank, 4, folder.path));
    session.load();
    for (int call = 0; call < 100; ++call) {
      if (rank == 3 && call == 5)
        raise(SIGKILL);
      session.run(0);
    }
  };
  pid_t victim = fork();
  if (victim == 0)
    _exit(int(errorOf([&] { callOften(3); }).size()));
  EXPECT_THAT(errorsOf(3, callOften),
              Each(HasSubstr("lost the connection to rank 3")));
  int status = 0;
  waitpid(victim, &status, 0);
  EXPECT_EQ(WTERMSIG(status), SIGKILL);
}

TEST(Failure, AHostsAbortReachesItsPeers) {
  for (const char *target : {"cpu", "sm_90"}) {
    fp8rt::Program program = summingProgram(target, {2});
    TemporaryFolder folder;
    auto errors = errorsOf(2, [&](unsigned rank) {
      fp8rt::Session session(program, asRank(rank, 2, folder.path));
      if (rank == 1)
        session.abort("the disk is full");
      session.load();
      session.run(0);
    });
    EXPECT_THAT(
        errors,
        ElementsAre(AllOf(HasSubstr("rank 1"), HasSubstr("the disk is full")),
                    HasSubstr("ended after a failure: the disk is full")));
  }
}

TEST(Failure, PollingGlooFindsAFailedPeerButNotAFinishedOne) {
  // This is how a rank that waits for its GPU learns of a dead process.
  std::latch finished(1);
  auto errors = runGroup(Transport::Gloo, 3, patience, [&](Member &member) {
    unsigned rank = member.group->rank();
    if (rank == 1) {
      member.group.reset();
      finished.count_down();
    } else if (rank == 2) {
      finished.wait();
      member.group->abort("the disk is full");
    } else {
      for (;; std::this_thread::yield())
        member.group->poll();
    }
  });
  EXPECT_THAT(errors, ElementsAre("rank 12 failed: the disk is full",
                                  "no error", "no error"));
}

TEST(Failure, OneThreadRanksFailureEndsTheSession) {
  Draft draft("cpu", {2});
  fb::Slice state = draft.tensor("s", fb::Role::State, {4});
  draft.current = draft.separate(1);
  draft.matmul(1, 1, 1, state, state, draft.scratch(16)).lhs->dtype =
      fb::DType::Bool;
  draft.current->steps[0]->label = "w1";
  fp8rt::Session session(draft.openThroughApi());
  EXPECT_THAT(errorOf([&] { session.load(); }), testing::StartsWith("w1: "));
  EXPECT_THAT(errorOf([&] { session.run(0); }),
              HasSubstr("ended after a failure: w1: "));
}

TEST(Failure, DifferentProgramsAreCaughtOnEachRank) {
  TemporaryFolder folder;
  auto errors = errorsOf(3, [&](unsigned rank) {
    fp8rt::Session(summingProgram("cpu", {3}, rank == 2 ? "other" : "s"),
                   asRank(rank, 3, folder.path));
  });
  EXPECT_THAT(errors, Each(AllOf(HasSubstr("different programs"),
                                 HasSubstr("rank 2 has program"))));
}

TEST(Failure, DifferentWorldSizesAreCaughtOnEachRank) {
  TemporaryFolder folder;
  auto errors = errorsOf(2, [&](unsigned rank) {
    fp8rt::Session(summingProgram("cpu", {2}),
                   asRank(rank, 2 + rank, folder.path));
  });
  EXPECT_THAT(
      errors,
      ElementsAre(
          HasSubstr("in a world of 3"),
          HasSubstr("the program is for 2 ranks, but the world size is 3")));
}

TEST(Failure, AnUnknownNetworkInterfaceIsNamed) {
  TemporaryFolder folder;
  fp8rt::SessionOptions options = asRank(0, 1, folder.path);
  options.network_interface = "no-such-interface";
  EXPECT_THAT(
      errorOf([&] { fp8rt::Session(summingProgram("cpu", {1}), options); }),
      HasSubstr("network interface 'no-such-interface'"));
}

void interruptWhen(std::atomic<bool> &wanted, fp8rt::SessionOptions &options) {
  options.interrupt_context = &wanted;
  options.interrupted = [](void *context) {
    return int(*static_cast<std::atomic<bool> *>(context));
  };
}

TEST(Failure, AnInterruptEndsTheWaitForAPeerToJoin) {
  TemporaryFolder folder;
  std::atomic<bool> wanted = true;
  fp8rt::SessionOptions options = asRank(0, 2, folder.path);
  interruptWhen(wanted, options);
  EXPECT_EQ(
      errorOf([&] { fp8rt::Session(summingProgram("cpu", {2}), options); }),
      "interrupted");
}

TEST(Failure, AnInterruptEndsACollectiveThatAPeerNeverEnters) {
  for (const char *target : {"cpu", "sm_90"}) {
    fp8rt::Program program = summingProgram(target, {2});
    TemporaryFolder folder;
    std::latch gaveUp(1);
    inParallel(2, [&](unsigned rank) {
      std::atomic<bool> wanted = false;
      fp8rt::SessionOptions options = asRank(rank, 2, folder.path);
      interruptWhen(wanted, options);
      fp8rt::Session session(program, options);
      session.load();
      session.maximum(0);
      if (rank == 1) {
        gaveUp.wait();
        return session.abort("");
      }
      wanted = true;
      EXPECT_EQ(errorOf([&] { session.run(0); }), "interrupted");
      EXPECT_TRUE(session.hasEnded());
      gaveUp.count_down();
    });
  }
}

TEST(Failure, AnInterruptEndsALongCallOnEveryRank) {
  // To its end, it would take hours.
  Draft draft("cpu", {2});
  fb::Slice s = draft.tensor("s", fb::Role::State, {512, 512});
  fb::Slice product = draft.scratch(s.bytes());
  for (int step = 0; step < 100; ++step)
    draft.matmul(512, 512, 512, s, s, product);
  auto &calls = draft.schedule().entries[0]->calls;
  while (calls.size() < 50'000)
    calls.push_back(std::make_unique<fb::CallT>(*calls[0]));
  std::atomic<bool> wanted = false;
  fp8rt::SessionOptions options;
  interruptWhen(wanted, options);
  fp8rt::Session session(draft.openThroughApi(), options);
  session.load();
  wanted = true;
  EXPECT_EQ(errorOf([&] { session.run(0); }), "interrupted");
}

TEST(Failure, TooFewGpus) {
  EXPECT_THAT(errorOf([] { fp8rt::Session(summingProgram("sm_90", {64})); }),
              HasSubstr("64 ranks need one GPU each"));
}

} // namespace

} // namespace fp8::rt::test
