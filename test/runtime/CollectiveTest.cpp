//===- CollectiveTest.cpp - Narrow wires, through the C API ---------------===//

#include "Peer.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <random>

namespace fp8::rt::test {
namespace {

using testing::FloatEq;
using testing::Pointwise;

constexpr std::array narrowWires{FP8RT_WIRE_F16, FP8RT_WIRE_BF16,
                                 FP8RT_WIRE_E4M3, FP8RT_WIRE_E5M2};

bool isFloat8(fp8rt_wire wire) { return wire >= FP8RT_WIRE_E4M3; }

/// The size of `messages` that hold `count` f32 values in all.
size_t wireBytes(fp8rt_wire wire, size_t count, size_t messages) {
  return isFloat8(wire) ? count + 4 * messages : 2 * count;
}

void expectArrived(const Floats &actual, const Floats &sent, fp8rt_wire wire) {
  if (isFloat8(wire))
    EXPECT_THAT(actual, Pointwise(FloatEq(), sent));
  else
    EXPECT_EQ(actual, sent);
}

/// `count` of 0, then as many of 1, and so on.
Floats runsOfRanks(unsigned ranks, size_t count) {
  Floats values;
  for (unsigned rank = 0; rank < ranks; ++rank)
    values.insert(values.end(), count, rank);
  return values;
}

template <typename T>
std::vector<T> stored(const char *file, const std::string &name) {
  // The archive of gpu-check runs from its own root.
  const char *folder =
      std::filesystem::exists(FP8_TEST_DATA) ? FP8_TEST_DATA : "test/data";
  fp8rt::Tensors tensors(fmt::format("{}/{}.safetensors", folder, file));
  fp8rt::Tensors::View view = tensors.at(name);
  std::vector<T> values(view.bytes / sizeof(T));
  std::memcpy(values.data(), view.data, view.bytes);
  return values;
}

/// All NaNs become one.
std::vector<uint32_t> bitsOf(const Floats &values) {
  std::vector<uint32_t> bits;
  for (float value : values)
    bits.push_back(std::isnan(value) ? ~0U : std::bit_cast<uint32_t>(value));
  return bits;
}

class Collective : public PeerTest {};

TEST_P(Collective, RanksArriveAndAreCounted) {
  constexpr int64_t width = 3;
  onPeers(8, [&](Peer &peer) {
    unsigned rank = peer.group.rank(), ranks = peer.group.size();
    // Rank i receives i + 1 rows from each.
    std::vector<int64_t> rowsTo(ranks), rowsFrom(ranks, rank + 1);
    std::iota(rowsTo.begin(), rowsTo.end(), 1);
    int64_t allRows = ranks * (ranks + 1) / 2;
    size_t gathered = 0, exchanged = 0;

    for (fp8rt_wire wire : narrowWires) {
      SCOPED_TRACE(wire);
      Tensor own = peer.make(Floats(5, rank)), all = peer.blank(5 * ranks);
      peer.group.allGather(own, {{all}}, {wire});
      expectArrived(all.read(), runsOfRanks(ranks, 5), wire);
      EXPECT_EQ(peer.group.traffic(FP8RT_ALL_GATHER).bytes,
                gathered += wireBytes(wire, 5, 1));

      Tensor rows = peer.make(Floats(allRows * width, rank)).withWidth(width),
             come = peer.blank(ranks * (rank + 1) * width).withWidth(width);
      peer.group.allToAllSingle(rows, rowsTo, come, rowsFrom, {wire});
      expectArrived(come.read(), runsOfRanks(ranks, (rank + 1) * width), wire);

      std::vector<Tensor> inputs, outputs;
      for (unsigned other = 0; other < ranks; ++other) {
        inputs.push_back(peer.make(Floats((other + 1) * width, rank)));
        outputs.push_back(peer.blank((rank + 1) * width));
      }
      peer.group.allToAll(buffersOf(inputs), buffersOf(outputs), {wire});
      for (unsigned other = 0; other < ranks; ++other)
        expectArrived(outputs[other].read(), Floats((rank + 1) * width, other),
                      wire);
      EXPECT_EQ(peer.group.traffic(FP8RT_ALL_TO_ALL).bytes,
                exchanged += 2 * wireBytes(wire, allRows * width, ranks));
    }
    EXPECT_EQ(peer.group.traffic(FP8RT_ALL_TO_ALL).calls, 8);
  });
}

TEST_P(Collective, NarrowTensorsAreBroadcastBitForBit) {
  // Every byte, and so NaNs and infinities of each type.
  std::vector<uint8_t> bytes(512);
  for (size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = i % 2 ? i / 2 : 255 - i / 4;
  onPeers(8, [&](Peer &peer) {
    for (unsigned root : {0, 6})
      for (auto [dtype, wire] : {std::pair{FP8RT_BF16, FP8RT_WIRE_F16},
                                 {FP8RT_F16, FP8RT_WIRE_BF16},
                                 {FP8RT_E4M3, FP8RT_WIRE_E5M2},
                                 {FP8RT_E5M2, FP8RT_WIRE_BF16},
                                 {FP8RT_I32, FP8RT_WIRE_E4M3}}) {
        Tensor tensor = peer.make(
            peer.group.rank() == root ? bytes : std::vector<uint8_t>(512),
            dtype);
        peer.group.broadcast(tensor, root, {wire});
        EXPECT_EQ(tensor.read<uint8_t>(), bytes);
      }
    bool wasRoot = peer.group.rank() % 6 == 0;
    EXPECT_EQ(peer.group.traffic(FP8RT_BROADCAST).bytes, wasRoot * 5 * 512);
  });
}

TEST_P(Collective, SixteenBitWiresMatchTheReference) {
  Floats x = stored<float>("collectives", "x"),
         f16 = stored<float>("collectives", "fp16.gathered"),
         bf16 = stored<float>("collectives", "bfp16.gathered");
  // Unlike the reference, our bf16 rounds ties to even, and keeps NaN.
  for (size_t i = 0; i < x.size(); ++i) {
    auto bits = std::bit_cast<uint32_t>(x[i]);
    if (std::isnan(x[i]))
      bf16[i] = x[i];
    else if ((bits & 0x1FFFF) == 0x8000)
      bf16[i] = std::bit_cast<float>(bits - 0x8000);
  }
  onPeers(2, [&](Peer &peer) {
    auto first = x.begin() + peer.group.rank() * x.size() / 2;
    Tensor own = peer.make(Floats(first, first + x.size() / 2)),
           all = peer.blank(x.size());
    peer.group.allGather(own, {{all}}, {FP8RT_WIRE_F16});
    EXPECT_EQ(bitsOf(all.read()), bitsOf(f16));
    peer.group.allGather(own, {{all}}, {FP8RT_WIRE_BF16});
    EXPECT_EQ(bitsOf(all.read()), bitsOf(bf16));
  });
}

TEST_P(Collective, Float8WiresMatchTheReferenceCasts) {
  onPeers(1, [&](Peer &peer) {
    for (auto [wire, format, largest] :
         {std::tuple{FP8RT_WIRE_E4M3, "e4m3fn", 448.0F},
          {FP8RT_WIRE_E5M2, "e5m2", 57344.0F}}) {
      auto part = [&](const char *name) {
        return fmt::format("{}.{}", format, name);
      };
      Floats edges = stored<float>("casts", part("f32")),
             decoded = stored<float>("casts", part("decoded"));
      auto codes = stored<uint8_t>("casts", part("from_f32"));
      // With the format's largest value as their amax, the scale is 1.
      Floats sent{largest}, expected{largest};
      for (size_t i = 0; i < edges.size(); ++i)
        if (std::abs(edges[i]) <= largest) {
          sent.push_back(edges[i]);
          expected.push_back(decoded[codes[i]]);
        }
      ASSERT_GT(sent.size(), 500);
      Tensor tensor = peer.make(sent);
      peer.group.broadcast(tensor, 0, {wire});
      EXPECT_EQ(bitsOf(tensor.read()), bitsOf(expected));
    }
  });
}

TEST_P(Collective, NoFloat8WireLosesANaNOrAnInfinity) {
  onPeers(2, [&](Peer &peer) {
    for (fp8rt_wire wire : {FP8RT_WIRE_E4M3, FP8RT_WIRE_E5M2})
      for (float bad : {NAN, -INFINITY}) {
        Floats values(300, 1);
        values.back() = peer.group.rank() ? bad : 1;
        Tensor tensor = peer.make(values);
        peer.group.allReduce(tensor, FP8RT_SUM, {wire});
        EXPECT_THAT(tensor.read(), Each(testing::IsNan()));
      }
  });
}

TEST_P(Collective, SumsAreNotRoundedAtEachHop) {
  onPeers(5, [&](Peer &peer) {
    // The 256 is on another rank in each element.
    Floats terms(5, 1);
    terms[peer.group.rank()] = 256;
    Tensor tensor = peer.make(terms), mine = peer.blank(1);
    peer.group.reduceScatter({{tensor}}, mine, FP8RT_SUM, {FP8RT_WIRE_BF16});
    EXPECT_THAT(mine.read(), ElementsAre(260));
    peer.group.allReduce(tensor, FP8RT_SUM, {FP8RT_WIRE_BF16});
    EXPECT_THAT(tensor.read(), Each(260));
    EXPECT_EQ(peer.group.traffic(FP8RT_REDUCE_SCATTER).bytes, 10);
    EXPECT_EQ(peer.group.traffic(FP8RT_ALL_REDUCE).bytes, 10);

    std::vector<uint16_t> halves(5, 0x3F80);
    halves[peer.group.rank()] = 0x4380;
    Tensor narrow = peer.make(halves, FP8RT_BF16);
    peer.group.allReduce(narrow, FP8RT_SUM);
    EXPECT_THAT(narrow.read<uint16_t>(), Each(0x4382));
  });
  onPeers(2, [&](Peer &peer) {
    Tensor tensor = peer.make(Floats{448});
    peer.group.allReduce(tensor, FP8RT_SUM, {FP8RT_WIRE_E4M3});
    EXPECT_THAT(tensor.read(), ElementsAre(896));
  });
}

TEST_P(Collective, ALargeAllReduceSumsPiecesAndGathersThem) {
  constexpr size_t count = 65537, piece = count / 3 + 1;
  onPeers(3, [&](Peer &peer) {
    // With a 7 in each message, all scales are powers of two.
    Floats terms(count), sums(count);
    for (size_t i = 0; i < count; ++i) {
      sums[i] = std::array{14.0F, -3.5F, 0.875F}[i % 7 % 3];
      terms[i] = sums[i] / (peer.group.rank() == 1 ? 2 : 4);
    }
    Tensor tensor = peer.make(terms);
    peer.group.allReduce(tensor, FP8RT_SUM, {FP8RT_WIRE_E4M3});
    EXPECT_TRUE(tensor.read() == sums);
    EXPECT_EQ(peer.group.traffic(FP8RT_ALL_REDUCE).bytes,
              wireBytes(FP8RT_WIRE_E4M3, count + piece, 4));
  });
}

/// test/python compares the host's bits with those of compiled programs.
TEST_P(Collective, GivesTheBitsOfThreadsOnTheHost) {
  auto sumAll = [](Peer &peer) {
    std::mt19937 random(peer.group.rank());
    std::vector<uint16_t> halves(666);
    std::vector<std::vector<std::byte>> sums;
    for (fp8rt_wire wire : narrowWires) {
      // Finite, whether they are read as f32, f16 or bf16.
      for (fp8rt_dtype dtype : {FP8RT_F32, FP8RT_F16, FP8RT_BF16}) {
        for (uint16_t &half : halves)
          half = (random() & 0x87FF) | 0x3800;
        Tensor tensor = peer.make(halves, dtype);
        peer.group.allReduce(tensor, FP8RT_MEAN, {wire});
        sums.push_back(tensor.read<std::byte>());
      }
    }
    return sums;
  };
  std::array<std::vector<std::vector<std::byte>>, 2> expected;
  auto program = Draft("cpu").open();
  std::vector<fp8rt::Group> threads = fp8rt::Group::ofThreads(2);
  inParallel(2, [&](unsigned rank) {
    Peer peer{std::move(threads[rank]), createDevice(*program)};
    expected[rank] = sumAll(peer);
  });
  EXPECT_TRUE(expected[0] == expected[1]);
  onPeers(2, [&](Peer &peer) { EXPECT_TRUE(sumAll(peer) == expected[0]); });
}

TEST_P(Collective, OtherReductionsAndTypes) {
  onPeers(3, [&](Peer &peer) {
    int rank = peer.group.rank();
    auto reduce = [&]<typename T>(const std::vector<T> &values,
                                  fp8rt_dtype dtype, fp8rt_reduction how,
                                  fp8rt_wire wire = FP8RT_WIRE_E5M2) {
      Tensor tensor = peer.make(values, dtype);
      peer.group.allReduce(tensor, how, {wire});
      return tensor.read<T>();
    };
    Floats x{1.001F + rank, rank == 1 ? NAN : 0};
    EXPECT_THAT(reduce(x, FP8RT_F32, FP8RT_MAX),
                ElementsAre(1.001F + 2, testing::IsNan()));
    EXPECT_THAT(reduce(x, FP8RT_F32, FP8RT_MIN),
                ElementsAre(1.001F, testing::IsNan()));
    EXPECT_THAT(
        reduce(Floats{1.0F + rank}, FP8RT_F32, FP8RT_MEAN, FP8RT_WIRE_F16),
        ElementsAre(2));
    std::vector<double> wide{1 + 0x1p-40};
    EXPECT_THAT(reduce(wide, FP8RT_F64, FP8RT_SUM, FP8RT_WIRE_NONE),
                ElementsAre(3 + 0x3p-40));
    EXPECT_THAT(reduce(wide, FP8RT_F64, FP8RT_SUM, FP8RT_WIRE_BF16),
                ElementsAre(3));
    EXPECT_THAT(
        reduce(std::vector<int64_t>{(1LL << 60) + rank}, FP8RT_I64, FP8RT_SUM),
        ElementsAre((3LL << 60) + 3));
    EXPECT_THAT(reduce(std::vector{-2 - rank}, FP8RT_I32, FP8RT_PRODUCT),
                ElementsAre(-24));
    EXPECT_THAT(reduce(std::vector{uint8_t(100 * rank)}, FP8RT_U8, FP8RT_MAX),
                ElementsAre(200));
  });
}

TEST_P(Collective, PiecesMayBeUnevenEmptyOrInPlace) {
  onPeers(3, [&](Peer &peer) {
    unsigned rank = peer.group.rank();
    fp8rt::Group::Options options{FP8RT_WIRE_E4M3, peer.stream()};
    Tensor own = peer.make(Floats(rank, 7 * rank));
    std::vector all{peer.blank(0), peer.blank(1), peer.blank(2)};
    peer.group.allGather(own, buffersOf(all), options);
    peer.group.reduceScatter(buffersOf(all), own, FP8RT_SUM, options);
    Tensor square = peer.make(ramp(3, 3 * rank));
    peer.group.allToAllSingle(square, {}, square, {},
                              {FP8RT_WIRE_F16, peer.stream()});
    EXPECT_EQ(own.read(), Floats(rank, 21 * rank));
    EXPECT_EQ(square.read(), ramp(3, rank, 3));
  });
}

TEST_P(Collective, DisagreementIsAnErrorOnEveryRank) {
  onPeers(4, [&](Peer &peer) {
    fp8rt::Group &group = peer.group;
    bool odd = group.rank() == 2;
    Tensor x = peer.make(Floats(4, 1)), y = peer.make(Floats(4, 5)),
           longer = peer.blank(5),
           integers = peer.make(std::vector(4, 1), FP8RT_I32);
    auto expect = [&](const char *message, const std::function<void()> &call) {
      EXPECT_THAT(errorOf(call), HasSubstr(message));
    };
    using Splits = std::vector<int64_t>;

    expect("rank 2 sends 2 elements to rank 0, which expects 1", [&] {
      group.allToAllSingle(x, odd ? Splits{2, 0, 1, 1} : Splits{}, y, {});
    });
    expect("rank 2: the splits [1, 1, 1, 2] do not cut up the input's 4 rows",
           [&] { group.allToAllSingle(x, Splits{1, 1, 1, 1 + odd}, y, {}); });
    expect("rank 2 sends 5 elements to rank 0, which expects 4",
           [&] { group.allReduce(odd ? longer : y, FP8RT_SUM); });
    expect("but rank 2 calls all_reduce of i32",
           [&] { group.allReduce(odd ? integers : y, FP8RT_SUM); });
    expect("over e4m3 by sum", [&] {
      group.allReduce(y, FP8RT_SUM, {odd ? FP8RT_WIRE_E4M3 : FP8RT_WIRE_F16});
    });
    expect("from rank 1", [&] { group.broadcast(y, odd); });
    expect("(codes)",
           [&] { group.broadcast(y, 0, {.tag = odd ? "codes" : ""}); });
    expect("but rank 2 calls broadcast", [&] {
      odd ? group.broadcast(y, 0) : group.allReduce(y, FP8RT_SUM);
    });
    expect("rank 2: there is no rank 4", [&] { group.broadcast(y, 4 * odd); });
    expect("rank 2: there is no wire 7",
           [&] { group.broadcast(y, 0, {fp8rt_wire(7 * odd)}); });
    expect("rank 2: the output is i32, but another tensor is f32",
           [&] { group.allToAllSingle(x, {}, odd ? integers : y, {}); });
    expect("rank 0: there are 2 outputs for 4 ranks",
           [&] { group.allGather(x, {{y, y}}); });
    expect("rank 0: cannot take the mean of i32",
           [&] { group.allReduce(integers, FP8RT_MEAN); });
    expect("rank 2: no such format", [&] {
      odd ? group.refuse("no such format") : group.broadcast(y, 0);
    });

    // Nothing was written, and the group goes on.
    group.allReduce(y, FP8RT_SUM);
    EXPECT_THAT(y.read(), Each(20));
  });
}

TEST_P(Collective, ARankThatLeavesEndsTheGroup) {
  onPeers(3, [&](Peer &peer) {
    if (peer.group.rank() == 1)
      return;
    Tensor x = peer.make(Floats{1});
    auto call = [&] { peer.group.allReduce(x, FP8RT_SUM); };
    EXPECT_THAT(errorOf(call), HasSubstr("rank 1"));
    EXPECT_THAT(errorOf(call), HasSubstr("the group has ended"));
  });
}

INSTANTIATE_TEST_SUITE_P(Each, Collective,
                         testing::Values(Transport::Threads, Transport::Gloo,
                                         Transport::Nccl),
                         [](const auto &info) { return nameOf(info.param); });

TEST(CollectiveGroup, RefusesBadOptions) {
  EXPECT_THAT(errorOf([] { fp8rt::Group::ofThreads(0); }),
              HasSubstr("1 to 1024 ranks, not 0"));
  fp8rt::SessionOptions options;
  auto create = [&] { fp8rt::Group group(options); };
  EXPECT_THAT(errorOf(create), HasSubstr("a rendezvous folder or a store"));
  TemporaryFolder folder;
  options.rendezvous_dir = folder.path.c_str();
  options.rank = options.world_size = 2;
  EXPECT_THAT(errorOf(create), HasSubstr("no rank 2 in a group of 2"));
}

} // namespace
} // namespace fp8::rt::test
