//===- ReshardTest.cpp - Any ranks load what any ranks saved --------------===//

#include "Fixture.h"

#include <random>

namespace fp8::rt::test {
namespace {

using Reshard = Checkpoints;

TEST_F(Reshard, RowsBecomeColumnsTilesAndWholes) {
  // More than a slab, and rows that straddle blocks.
  Extents big{1031, 777}, small{2, 16};
  save(4, [&](unsigned rank) {
    return Shards{partOf("big", big, 0, rank, 4),
                  partOf("small", small, 0, rank, 4)};
  });
  for (fp8rt_exchange exchange : exchanges)
    expectLoad(
        6,
        [&](unsigned rank) {
          return Shards{partOf("big", big, 1, rank % 3, 3),
                        boxOf("big", big, {rank * 100, 5}, {300, 700}),
                        wholeOf("big", big), wholeOf("big", big),
                        partOf("small", small, 1, rank, 6)};
        },
        exchanging(exchange));
}

TEST_F(Reshard, ARankMayHoldManyBoxesOrNone) {
  save(3, [](unsigned rank) {
    Shards shards;
    for (unsigned part = rank; part < 6 && rank < 2; part += 2)
      shards.push_back(partOf("w", {5, 12}, 1, part, 6));
    return shards;
  });
  EXPECT_EQ(fp8rt::Checkpoint(path).describe().files, 6U);
  expectLoad(2, [](unsigned rank) {
    return rank ? Shards{wholeOf("w", {5, 12})} : Shards{};
  });
}

TEST_F(Reshard, ScalarsEmptyTensorsAndNothingAtAll) {
  Shards shards{{"step", {std::vector<int64_t>{1LL << 40}, FP8RT_I64}},
                {"empty", Floats(), {3, 0}},
                {"flags \"/\u00e9", {Codes{1, 0, 1}, FP8RT_BOOL}, {3}}};
  save(3, everywhere(shards));
  expectLoad(2, everywhere(shards));
  save(2, everywhere({}));
  EXPECT_THAT(namesIn(path), ElementsAre("manifest.json"));
  save(1, everywhere(shards));
}

TEST_F(Reshard, WideFloatsConvert) {
  save(1, everywhere({{"w", Floats{1, 1.00390625F, -2.5F}, {3}}}));
  expectLoad(
      2, everywhere(
             {{"w",
               {std::vector<uint16_t>{0x3F80, 0x3F80, 0xC020}, FP8RT_BF16},
               {3}},
              {"w", {std::vector{1.0, 1.00390625, -2.5}, FP8RT_F64}, {3}}}));
}

TEST_F(Reshard, MissingTensorsStayIfThatIsAllowed) {
  save(1, everywhere({wholeOf("w", {2, 2})}));
  Shards wanted{wholeOf("w", {2, 2}), filled({wholeOf("absent", {2, 2})})[0]};
  EXPECT_THAT(tryLoad(2, everywhere(wanted)),
              Each(HasSubstr("no tensor 'absent'")));
  Options options;
  options.allow_missing = 1;
  expectLoad(2, everywhere(wanted), options);
}

TEST_F(Reshard, NoRankWritesOverItsShare) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure must repeat.
  std::mt19937 random(1);
  for (unsigned trial = 0; trial < 12; ++trial) {
    // Two stages of `width` replicas, a weight tied across them, and a tensor
    // that all shard. One tensor outweighs all others.
    unsigned width = 1 + trial % 4, ranks = 2 * width;
    std::vector<Extents> shapes{{1 + trial % 3, 30011}};
    for (unsigned count = random() % 8; count > 0; --count)
      shapes.push_back(
          {int64_t(1 + random() % 40), int64_t(1 + random() % 200)});
    auto shardsOf = [&](unsigned rank) {
      Shards shards{wholeOf("tied", shapes[0]),
                    partOf("cut", {64, 9}, 0, rank, ranks)};
      for (size_t index = 1; index < shapes.size(); ++index)
        if (index % 2 == rank / width)
          shards.push_back(wholeOf(std::to_string(index), shapes[index]));
      return shards;
    };
    save(ranks, shardsOf);
    uint64_t total = 64 * 9 * 4, written = 0;
    for (const Extents &shape : shapes)
      total += shape[0] * shape[1] * 4;
    for (const fp8rt_checkpoint_traffic &rank : traffic) {
      EXPECT_LE(rank.written, 1.2 * total / ranks) << "trial " << trial;
      written += rank.written;
    }
    EXPECT_EQ(written, total);
    for (const fs::path &file : fs::directory_iterator(path))
      if (file.extension() == ".safetensors")
        EXPECT_LE(file_size(file), 1.2 * total / ranks);
    expectLoad(ranks, shardsOf);
  }
}

TEST_F(Reshard, TheLowestReplicaWritesASerialSave) {
  Options options;
  options.serial = 1;
  save(
      3,
      [](unsigned rank) {
        Shard shard = wholeOf("w", {60, 60});
        shard.replica = (rank + 2) % 3;
        return Shards{shard};
      },
      options);
  EXPECT_THAT(namesIn(path), ElementsAre("manifest.json", secondShard));
}

TEST_F(Reshard, OfReplicasThatDifferTheLowestCounts) {
  save(3, [](unsigned rank) {
    Shard shard = wholeOf("w", {60, 60}, float(rank));
    shard.replica = 2 - rank;
    return Shards{shard};
  });
  expectLoad(1, everywhere({wholeOf("w", {60, 60}, 2)}));
}

TEST_F(Reshard, ReplicasAreComparedToTheirLastElement) {
  auto endingIn = [](uint32_t last, uint32_t replica) {
    Floats values(600'000);
    values.back() = float(last);
    return Shards{{"w", values, {600, 1000}, {}, {}, replica}};
  };
  save(2, [&](unsigned rank) { return endingIn(rank, rank); });
  expectLoad(1, everywhere(endingIn(0, 0)));
  EXPECT_THAT(trySave(2, [&](unsigned rank) { return endingIn(rank, 0); }),
              Each(HasSubstr("ranks 0 and 1 hold different values")));
}

TEST_F(Reshard, EachRankReadsOnlyWhatItNeeds) {
  constexpr uint64_t bytes = 3000 * 1000 * 4, block = 64 << 10;
  Extents shape{3000, 1000};
  save(2, [&](unsigned rank) {
    return Shards{partOf("w", shape, 0, rank, 2),
                  partOf("unwanted", shape, 0, rank, 2)};
  });
  auto thirds = [&](unsigned rank) {
    return Shards{partOf("w", shape, 0, rank % 3, 3)};
  };
  for (fp8rt_exchange exchange : exchanges) {
    expectLoad(6, thirds, exchanging(exchange));
    uint64_t share = exchange == FP8RT_EXCHANGE_NONE ? bytes / 3 : bytes / 6;
    for (const fp8rt_checkpoint_traffic &rank : traffic) {
      EXPECT_THAT(rank.read,
                  AllOf(testing::Ge(share), testing::Le(share + 3 * block)));
      EXPECT_EQ(rank.received, bytes / 3 - share);
    }
  }

  // Apart from the counts: damage elsewhere in the same piece goes unseen.
  std::string file = readFile(path / firstShard);
  file.back() ^= 1;
  folder.write(fs::path("checkpoint") / firstShard, file);
  expectLoad(1, thirds);
  EXPECT_THAT(tryLoad(2, thirds), Each(HasSubstr("damaged")));
}

TEST_F(Reshard, MergeGivesWholeTensors) {
  Extents shape{700, 901};
  save(3, [&](unsigned rank) {
    return Shards{partOf("w", shape, 1, rank, 3),
                  {"n", {std::vector<int32_t>{7}, FP8RT_I32}}};
  });
  fp8rt::Checkpoint checkpoint(path);
  checkpoint.merge(folder.path / "all");
  for (const fs::path &source : {folder.path / "all", path}) {
    fp8rt::Tensors tensors(source);
    fp8rt::Tensors::View w = tensors.at("w");
    EXPECT_EQ(Extents(w.shape, w.shape + w.dims), shape);
    EXPECT_TRUE(std::string(static_cast<const char *>(w.data), w.bytes) ==
                wholeOf("w", shape).data.bytes);
    EXPECT_EQ(*static_cast<const int32_t *>(tensors.at("n").data), 7);
  }
  for (const char *name : {firstShard, "manifest.json", "model.safetensors"})
    EXPECT_THAT(errorOf([&] { checkpoint.merge(path / name); }),
                HasSubstr("choose another folder"));
}

TEST_F(Reshard, AModelsFileBesideTheShardsIsNotTakenForThem) {
  save(1, everywhere({wholeOf("w", {1, 1}, 1)}));
  fp8rt::Checkpoint(path).merge(folder.path / "stale");
  save(1, everywhere({wholeOf("w", {1, 1}, 2)}));
  fs::rename(folder.path / "stale", path / "model.safetensors");
  fp8rt::Tensors tensors(path);
  EXPECT_EQ(*static_cast<const float *>(tensors.at("w").data), 2);
}

TEST_F(Reshard, ReadsPyTorchsShards) {
  path = FP8_TEST_DATA "/checkpoints/pytorch/sharded";
  fp8rt::Tensors expected(path.parent_path() / "expected.safetensors");
  fp8rt::Checkpoint checkpoint(path);
  constexpr uint32_t count = 21;
  ASSERT_EQ(checkpoint.describe().tensors, count);
  Shards shards;
  for (uint32_t index = 0; index < count; ++index) {
    fp8rt::Tensors::View tensor =
        expected.at(checkpoint.tensor(index).info.name);
    const auto *data = static_cast<const uint8_t *>(tensor.data);
    shards.push_back({tensor.name,
                      {Codes(data, data + tensor.bytes), tensor.dtype},
                      {tensor.shape, tensor.shape + tensor.dims}});
  }
  expectLoad(3, everywhere(shards));
}

} // namespace
} // namespace fp8::rt::test
