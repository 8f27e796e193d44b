//===- CommunicatorTest.cpp - What every communicator must do -------------===//

#include "Group.h"
#include "Machine.h"

#include <climits>

namespace fp8::rt::test {
namespace {

using enum fb::DType;
constexpr fb::Stream stream = fb::Stream::Compute;
constexpr Reduction floatSum{F32, fb::Combiner::Sum};

class Conformance
    : public testing::TestWithParam<std::tuple<Transport, unsigned>> {
protected:
  void SetUp() override {
    if (auto reason = reasonToSkip(size, transport == Transport::Nccl))
      GTEST_SKIP() << *reason;
  }

  void onEach(const std::function<void(Member &, unsigned rank)> &body) const {
    EXPECT_THAT(
        runGroup(transport, size, patience,
                 [&](Member &member) { body(member, member.group->rank()); }),
        Each("no error"));
  }

  const Transport transport = std::get<0>(GetParam());
  const unsigned size = std::get<1>(GetParam());
  /// 0 + 1 + ... + (size - 1)
  const unsigned rankSum = size * (size - 1) / 2;
};

TEST_P(Conformance, SumsBuffersOfAnySizeTogether) {
  // Empty, small, just fitting a batch, just not, and several windows long.
  const std::vector<size_t> counts{3, 0, 1, 16384, 16385, 7, 1'200'003, 5};
  onEach([&](Member &member, unsigned rank) {
    std::vector<Array<float>> sources, results;
    std::vector<Transfer> transfers;
    for (size_t count : counts) {
      sources.emplace_back(*member.device,
                           ramp(count, float(rank + count % 5)));
      results.emplace_back(*member.device, Floats(count, -1));
      transfers.push_back({sources.back().data(), results.back().data(),
                           sources.back().bytes()});
    }
    member.group->allReduce(transfers, floatSum, stream);
    member.finish();
    for (size_t i = 0; i < counts.size(); ++i)
      EXPECT_EQ(results[i].read(),
                ramp(counts[i], float(rankSum + size * (counts[i] % 5)),
                     float(size)));
  });
}

TEST_P(Conformance, SumsEveryType) {
  onEach([&](Member &member, unsigned rank) {
    EXPECT_THAT(member.allReduce<double>({0x1p40 + rank}, F64),
                ElementsAre(0x1p40 * size + rankSum));
    EXPECT_THAT(member.allReduce<int64_t>({-(1LL << 55) - rank}, I64),
                ElementsAre(-(1LL << 55) * size - rankSum));
    EXPECT_THAT(member.allReduce<int32_t>({-int(rank)}, I32),
                ElementsAre(-int(rankSum)));
    EXPECT_THAT(member.allReduce<uint8_t>({200}, U8),
                ElementsAre(200 * size % 256));
    // The first rank holds 1 and any other 0, but the last has 2 more.
    auto term = [&](std::array<uint16_t, 4> codes) {
      return codes[(rank == 0) + 2 * (rank == size - 1)];
    };
    EXPECT_THAT(
        member.allReduce<uint16_t>({term({0, 0x3C00, 0x4000, 0x4200})}, F16),
        ElementsAre(0x4200));
    EXPECT_THAT(
        member.allReduce<uint16_t>({term({0, 0x3F80, 0x4000, 0x4040})}, BF16),
        ElementsAre(0x4040));
  });
}

TEST_P(Conformance, TakesTheSignedMaximum) {
  onEach([&](Member &member, unsigned rank) {
    constexpr int nan = 0x7FC00000, infinity = 0x7F800000;
    int r = int(rank);
    EXPECT_THAT(member.allReduce<int32_t>(
                    {r - 1, -r - 5, INT_MIN, rank == size / 2 ? nan : infinity},
                    I32, fb::Combiner::Max),
                ElementsAre(int(size) - 2, -5, INT_MIN, nan));
    EXPECT_THAT(
        member.allReduce<int64_t>({(1LL << 40) - r}, I64, fb::Combiner::Max),
        ElementsAre(1LL << 40));
  });
}

TEST_P(Conformance, ScattersSums) {
  onEach([&](Member &member, unsigned rank) {
    for (size_t count : {0, 5, size <= 3 ? 300'001 : 140'001}) {
      Array source(*member.device, ramp(count * size, float(rank))),
          result(*member.device, Floats(count, -1));
      member.group->reduceScatter(
          {source.data(), result.data(), result.bytes()}, floatSum, stream);
      member.finish();
      EXPECT_EQ(result.read(),
                ramp(count, float(rankSum + size * rank * count), float(size)));
    }
  });
}

TEST_P(Conformance, GathersInRankOrder) {
  onEach([&](Member &member, unsigned rank) {
    for (size_t count : {0, 3, 50'001}) {
      Array source(*member.device, ramp(count, float(rank * count))),
          result(*member.device, Floats(count * size, -1));
      member.group->allGather({source.data(), result.data(), source.bytes()},
                              stream);
      member.finish();
      EXPECT_EQ(result.read(), ramp(count * size));
    }
  });
}

TEST_P(Conformance, TransposesInAllToAll) {
  onEach([&](Member &member, unsigned rank) {
    Array source(*member.device, ramp(size, 100.F * float(rank))),
        result(*member.device, Floats(size, -1));
    member.group->allToAll({source.data(), result.data(), sizeof(float)},
                           stream);
    member.finish();
    EXPECT_EQ(result.read(), ramp(size, float(rank), 100));
  });
}

TEST_P(Conformance, BroadcastsFromEachRoot) {
  onEach([&](Member &member, unsigned rank) {
    Array source(*member.device, ramp(3, float(rank))),
        result(*member.device, Floats(3, -1));
    for (unsigned root = 0; root < size; ++root) {
      member.group->broadcast({source.data(), result.data(), source.bytes()},
                              root, stream);
      member.finish();
      EXPECT_EQ(result.read(), ramp(3, float(root)));
    }
  });
}

TEST_P(Conformance, PassesAMessageDownAChain) {
  onEach([&](Member &member, unsigned rank) {
    Array message(*member.device, ramp(9, float(rank)));
    if (rank > 0)
      member.group->recv({nullptr, message.data(), message.bytes()}, rank - 1,
                         stream);
    if (rank + 1 < size)
      member.group->send({message.data(), nullptr, message.bytes()}, rank + 1,
                         stream);
    member.finish();
    EXPECT_EQ(message.read(), ramp(9));
  });
}

TEST_P(Conformance, KeepsManyCallsApart) {
  onEach([&](Member &member, unsigned rank) {
    for (unsigned call = 0; call < 50; ++call)
      EXPECT_THAT(member.allReduce<int32_t>({int(call + rank)}, I32),
                  ElementsAre(call * size + rankSum));
  });
}

INSTANTIATE_TEST_SUITE_P(Communicator, Conformance,
                         testing::Combine(testing::Values(Transport::Threads,
                                                          Transport::Gloo,
                                                          Transport::Nccl),
                                          testing::Values(1U, 2U, 3U, 4U, 8U)),
                         [](const auto &info) {
                           return fmt::format("{}{}",
                                              nameOf(std::get<0>(info.param)),
                                              std::get<1>(info.param));
                         });

/// What the CPU's communicators promise beyond NCCL.
class HostSums : public testing::TestWithParam<Transport> {
protected:
  static constexpr std::array<size_t, 2> smallAndLarge{1, 40'000};

  static void onEach(unsigned size, const std::function<void(Member &)> &body) {
    EXPECT_THAT(runGroup(GetParam(), size, patience, body), Each("no error"));
  }
};

TEST_P(HostSums, RoundOnce) {
  // 256 + 1 is 256 in bf16, and 2048 + 1 is 2048 in f16; but four ones count.
  struct Case {
    fb::DType dtype;
    uint16_t large, one, sum;
  };
  onEach(5, [](Member &member) {
    for (Case c : {Case{BF16, 0x4380, 0x3F80, 0x4382},
                   Case{F16, 0x6800, 0x3C00, 0x6802}})
      for (unsigned holder = 0; holder < 5; ++holder)
        for (size_t count : smallAndLarge) {
          std::vector terms(count,
                            member.group->rank() == holder ? c.large : c.one);
          EXPECT_EQ(member.allReduce(terms, c.dtype),
                    std::vector(count, c.sum));
        }
  });
}

TEST_P(HostSums, GoInRankOrder) {
  // ((1 + 2^24) - 2^24) + 3 is 3; any order that keeps the 1 gives 4.
  onEach(4, [](Member &member) {
    float term = std::array{1.F, 0x1p24F, -0x1p24F, 3.F}[member.group->rank()];
    for (size_t count : smallAndLarge)
      EXPECT_EQ(member.allReduce(Floats(count, term), F32), Floats(count, 3));
  });
}

INSTANTIATE_TEST_SUITE_P(Communicator, HostSums,
                         testing::Values(Transport::Threads, Transport::Gloo),
                         [](const auto &info) { return nameOf(info.param); });

} // namespace

} // namespace fp8::rt::test
