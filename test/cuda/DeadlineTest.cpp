//===- DeadlineTest.cpp - Peers that are late, or give up -----------------===//

#include "Ranks.h"

#include "cuda/Backlog.h"

#include <latch>

namespace fp8::rt::test {
namespace {

using namespace std::chrono_literals;
using enum fb::Stream;

/// A rank of a pair, with a call that sums one number over both.
struct Member {
  Member(int rank, Device &device, Store &store,
         std::chrono::milliseconds timeout)
      : device(device), value(device, {1}), total(device, {0}),
        group(createNcclCommunicator(device, store, "tp", rank, 2, timeout)) {}

  void enqueue() {
    group->allReduce({{{value.data(), total.data(), value.bytes()}}},
                     {fb::DType::I32, fb::Combiner::Sum}, Communication);
  }
  void call() {
    device.replay(1, [&] { enqueue(); });
  }
  void synchronize() {
    device.synchronize([&] { group->poll(); });
  }

  Device &device;
  Ints value, total;
  std::unique_ptr<Communicator> group;
};

/// Both ranks make `calls` calls. Then rank 1 goes silent, though it stays in
/// the group, while rank 0 does `alone`.
void withSilentPeer(int calls, const std::function<void(Member &)> &alone) {
  std::latch silent(1), done(1);
  runRanks(2, [&](int rank, Device &device, Store &store) {
    Member member(rank, device, store, rank == 0 ? 1s : never);
    for (int call = 0; call < calls; ++call)
      member.call();
    member.synchronize();
    if (rank == 0) {
      silent.wait();
      EXPECT_NO_THROW(alone(member));
      done.count_down();
    } else {
      silent.count_down();
      done.wait();
    }
  });
}

auto timesOut() {
  return failsWith("rank 0 of 2 in NCCL group 'tp'", "timed out after 1 s");
}

TEST(Deadline, EndsAJoinThatNoPeerAttends) {
  MemoryStore store(never);
  auto device = createDevice();
  EXPECT_THAT(
      [&] { createNcclCommunicator(*device, store, "tp", 0, 2, 100ms); },
      failsWith("joining failed", "group 'tp'", "timed out after 0.1 s"));
  EXPECT_EQ(Ints(*device, {3}).read(), std::vector{3});
}

/// After 0, 1 and 2 calls, the next is queued, captured and replayed.
class DeadlineAfterCalls : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(, DeadlineAfterCalls, testing::Range(0, 3));

TEST_P(DeadlineAfterCalls, EndsAStuckCallAndAllLaterOnes) {
  withSilentPeer(GetParam(), [](Member &member) {
    auto callAndWait = [&] {
      member.call();
      member.synchronize();
    };
    EXPECT_THAT(callAndWait, timesOut());
    EXPECT_THAT([&] { member.call(); }, timesOut());
    EXPECT_THAT([&] { member.group->poll(); }, timesOut());
    EXPECT_EQ(member.value.read(), std::vector{1});
  });
}

TEST(Deadline, EndsADownloadBehindAStuckCollective) {
  withSilentPeer(2, [](Member &member) {
    member.call();
    EXPECT_THAT([&] { member.total.read(); }, timesOut());
  });
}

TEST(Deadline, EndsAFreeBehindAStuckCollective) {
  withSilentPeer(2, [](Member &member) {
    Buffer buffer = member.device.allocate(16);
    member.call();
    buffer.reset();
    EXPECT_THAT([&] { member.group->poll(); }, timesOut());
  });
}

TEST(Deadline, EndsLeavingBehindAStuckCollective) {
  withSilentPeer(2, [](Member &member) {
    member.call();
    member.group.reset();
    EXPECT_EQ(member.value.read(), std::vector{1});
  });
}

TEST(Deadline, StopsAHostThatOnlyEverQueues) {
  withSilentPeer(2, [](Member &member) {
    for (size_t call = 0; call < cuda::Backlog::capacity; ++call)
      member.call();
    EXPECT_THAT([&] { member.call(); }, timesOut());
  });
}

TEST(Deadline, AppliesToEachCallRatherThanTheWholeQueue) {
  runRanks(2, [](int rank, Device &device, Store &store) {
    Member member(rank, device, store, 2s);
    for (int call = 0; call < 12; ++call) {
      member.call();
      if (rank == 1) {
        member.synchronize();
        std::this_thread::sleep_for(250ms);
      }
    }
    EXPECT_EQ(member.total.read(), std::vector{2});
  });
}

TEST(Abort, GivesAWaitingPeerTheReason) {
  std::latch queued(1);
  runRanks(2, [&](int rank, Device &device, Store &store) {
    Member member(rank, device, store, never);
    member.call();
    member.call();
    member.synchronize();
    if (rank == 0) {
      member.call();
      queued.count_down();
    } else {
      queued.wait();
      member.group->abort("no such weight");
    }
    EXPECT_THAT(
        [&] { member.synchronize(); },
        failsWith("rank 1 of 2 in NCCL group 'tp' aborted", "no such weight"));
  });
}

TEST(Abort, DuringCaptureLeavesTheDeviceUsable) {
  withSilentPeer(1, [](Member &member) {
    auto abortHalfway = [&] {
      member.enqueue();
      member.group->abort("interrupted");
      member.enqueue();
    };
    EXPECT_THAT([&] { member.device.replay(1, abortHalfway); },
                failsWith("interrupted"));
    EXPECT_EQ(member.total.read(), std::vector{2});
  });
}

TEST(Abort, TakesAllOfARanksGroupsButNoLaterOne) {
  runRanks(1, [](int, Device &device, Store &store) {
    auto tp = createNcclCommunicator(device, store, "tp", 0, 1, never);
    auto dp = createNcclCommunicator(device, store, "dp", 0, 1, never);
    tp->abort("interrupted");
    EXPECT_THAT([&] { dp->poll(); }, failsWith("group 'tp'", "interrupted"));

    auto again = createNcclCommunicator(device, store, "again", 0, 1, never);
    tp->abort("interrupted once more");
    Ints value(device, {4}), copy(device, {0});
    again->allGather({value.data(), copy.data(), value.bytes()}, Compute);
    EXPECT_EQ(copy.read(), std::vector{4});
  });
}

} // namespace
} // namespace fp8::rt::test
