//===- NcclTest.cpp - Collectives within calls ----------------------------===//

#include "Ranks.h"

#include "cuda/Backlog.h"

namespace fp8::rt::test {
namespace {

using enum fb::Stream;
using testing::ElementsAre;

constexpr Reduction sum{fb::DType::I32, fb::Combiner::Sum};

Transfer between(const Ints &source, const Ints &result) {
  return {source.data(), result.data(), source.bytes()};
}

class Nccl : public testing::TestWithParam<bool> {
protected:
  template <typename Body>
  void run(unsigned size, const Body &body) {
    runRanks(size, body, /*graphs=*/GetParam());
  }
};

INSTANTIATE_TEST_SUITE_P(Graphs, Nccl, testing::Bool());

TEST_P(Nccl, EventsOrderTheTwoStreams) {
  run(3, [](int rank, Device &device, Store &store) {
    auto group = createNcclCommunicator(device, store, "tp", rank, 3, never);
    Ints input(device, {0}), part(device, {0}), total(device, {0});
    Ints output(device, {0});
    auto produced = device.createEvent(), reduced = device.createEvent();
    for (int call = 1; call <= 4; ++call) {
      input.write({call * (rank + 1)});
      device.replay(1, [&] {
        device.copy(part.data(), input.data(), input.bytes());
        produced->record(Compute);
        produced->await(Communication);
        group->allReduce({{between(part, total)}}, sum, Communication);
        reduced->record(Communication);
        reduced->await(Compute);
        device.copy(output.data(), total.data(), total.bytes());
      });
      EXPECT_THAT(output.read(), ElementsAre(call * 6));
    }
  });
}

TEST_P(Nccl, CommunicationStaysWithinItsCall) {
  run(2, [](int rank, Device &device, Store &store) {
    auto group = createNcclCommunicator(device, store, "tp", rank, 2, never);
    Ints value(device, {1}), total(device, {0});
    for (int call = 0; call < 4; ++call) {
      device.replay(1, [&] {
        group->allReduce({{between(value, total)}}, sum, Communication);
      });
      device.copy(value.data(), total.data(), total.bytes());
    }
    EXPECT_THAT(value.read(), ElementsAre(16));
  });
}

TEST_P(Nccl, TwoAxesRunInProgramOrderAcrossStreams) {
  run(4, [](int rank, Device &device, Store &store) {
    int row = rank / 2, column = rank % 2;
    auto tp = createNcclCommunicator(device, store, fmt::format("tp{}", row),
                                     column, 2, never);
    auto dp = createNcclCommunicator(device, store, fmt::format("dp{}", column),
                                     row, 2, never);
    Ints value(device, {0}), rowTotal(device, {0}), all(device, {0, 0});
    for (int call = 1; call <= 3; ++call) {
      value.write({call << rank});
      device.replay(1, [&] {
        tp->allReduce({{between(value, rowTotal)}}, sum, Compute);
        dp->allGather(between(rowTotal, all), Communication);
      });
      EXPECT_THAT(all.read(), ElementsAre(call * 3, call * 12));
    }
  });
}

TEST_P(Nccl, CallsNeitherAllocateNorSynchronize) {
  run(1, [](int rank, Device &device, Store &store) {
    auto group = createNcclCommunicator(device, store, "tp", rank, 1, never);
    Ints value(device, {5}), total(device, {0});
    Counter allocations("allocations"), synchronizations("synchronizations");
    for (int call = 0; call < 4; ++call)
      device.replay(1, [&] {
        group->allReduce({{between(value, total)}}, sum, Communication);
      });
    EXPECT_EQ(allocations() + synchronizations(), 0);
    EXPECT_THAT(total.read(), ElementsAre(5));
  });
}

TEST_P(Nccl, AQueueLongerThanTheBacklogLosesNothing) {
  static constexpr int calls = 2 * cuda::Backlog::capacity + 3;
  run(2, [](int rank, Device &device, Store &store) {
    auto group = createNcclCommunicator(device, store, "tp", rank, 2, never);
    // Rank 0 contributes the running total, and rank 1 a constant 1.
    Ints value(device, {rank}), total(device, {0});
    for (int call = 0; call < calls; ++call)
      device.replay(1, [&] {
        group->allReduce({{between(value, total)}}, sum, Compute);
        if (rank == 0)
          device.copy(value.data(), total.data(), total.bytes());
      });
    EXPECT_THAT(total.read(), ElementsAre(calls));
  });
}

TEST_P(Nccl, EmptyTransfersNeverReachNccl) {
  Counter collectives("collectives");
  run(2, [](int rank, Device &device, Store &store) {
    auto group = createNcclCommunicator(device, store, "tp", rank, 2, never);
    Transfer empty{};
    group->allReduce({{empty, empty}}, sum, Compute);
    group->allToAll(empty, Compute);
    if (rank == 0)
      group->send(empty, 1, Compute);
    else
      group->recv(empty, 0, Compute);
  });
  EXPECT_EQ(collectives(), 0);
}

TEST(NcclArguments, AreCheckedWithoutLosingTheGroup) {
  runRanks(1, [](int, Device &device, Store &store) {
    auto group = createNcclCommunicator(device, store, "tp", 0, 1, never);
    Ints value(device, {5}), total(device, {0});
    Transfer transfer = between(value, total);
    auto reducing = [&](fb::DType dtype, fb::Combiner combiner) {
      return [=, &group] {
        group->reduceScatter(transfer, {dtype, combiner}, Compute);
      };
    };
    EXPECT_THAT(reducing(fb::DType::F32, fb::Combiner::Max),
                failsWith("maximum of F32"));
    EXPECT_THAT(reducing(fb::DType::E4M3, fb::Combiner::Sum),
                failsWith("sum of E4M3"));
    EXPECT_THAT([&] { group->broadcast(transfer, 1, Compute); },
                failsWith("'tp' cannot reach a rank 1"));
    EXPECT_THAT([&] { group->send(transfer, 0, Compute); },
                failsWith("its own peer"));
    group->allReduce({{transfer}}, sum, Compute);
    EXPECT_THAT(total.read(), ElementsAre(5));
  });
}

TEST(NcclArguments, NameAStoreEntryThatIsNoId) {
  MemoryStore store(never);
  store.set("tp.nccl", "stale");
  auto device = createDevice();
  EXPECT_THAT(
      [&] { createNcclCommunicator(*device, store, "tp", 1, 2, never); },
      failsWith("'tp.nccl' is no NCCL id", "5 bytes"));
}

} // namespace
} // namespace fp8::rt::test
