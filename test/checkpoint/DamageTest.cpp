//===- DamageTest.cpp - Bad checkpoints and bad arguments -----------------===//

#include "Fixture.h"

#include <nlohmann/json.hpp>

namespace fp8::rt::test {
namespace {

using Json = nlohmann::json;

/// Two ranks have saved, and three load. tryLoad() sees to it that a failure
/// changes nothing.
class Damage : public Checkpoints {
protected:
  static ShardsOf state(unsigned ranks, float first = 0) {
    return [=](unsigned rank) {
      Values codes(Codes(4, 0x38), FP8RT_E4M3);
      return Shards{partOf("w", {6, 4}, 0, rank, ranks, first),
                    Shard{"x", codes, {4}}.withScales({-1}, Floats{2})};
    };
  }

  Damage() {
    Options serial;
    serial.serial = 1;
    save(2, state(2), serial);
  }

  void write(const char *file, std::string_view contents) {
    folder.write(fs::path("checkpoint") / file, contents);
  }

  void expectRefusal(const std::vector<std::string> &words) {
    for (fp8rt_exchange exchange : exchanges) {
      Errors errors = tryLoad(3, state(3), exchanging(exchange));
      EXPECT_THAT(errors, Each(errors[0]));
      errors.push_back(errorOf([&] { fp8rt::Checkpoint(path).verify(); }));
      errors.push_back(
          errorOf([&] { fp8rt::Checkpoint(path).merge(folder.path / "all"); }));
      EXPECT_FALSE(fs::exists(folder.path / "all"));
      EXPECT_THAT(errors, Each(HasSubstr(path)));
      for (const std::string &word : words)
        EXPECT_THAT(errors, Each(HasSubstr(word)));
    }
  }

  void expectRefusal(const std::function<void(Json &)> &edit,
                     std::vector<std::string> words) {
    std::string original = readFile(path / "manifest.json");
    Json manifest = Json::parse(original);
    edit(manifest);
    write("manifest.json", manifest.dump());
    words.emplace_back("manifest.json");
    expectRefusal(words);
    write("manifest.json", original);
  }

  static Json &pieceOf(Json &manifest) {
    return manifest["tensors"]["w"]["pieces"][1];
  }
};

TEST_F(Damage, AShardCutAnywhere) {
  std::string whole = readFile(path / secondShard);
  for (size_t bytes :
       {whole.size() - 1, whole.size() - 48, size_t(20), size_t(0)}) {
    write(secondShard, whole.substr(0, bytes));
    expectRefusal({secondShard, "tensor 'w'", "cut short"});
  }
  write(secondShard, whole + " ");
  expectRefusal({secondShard, "tensor 'w'"});
}

TEST_F(Damage, AnyByteAltered) {
  for (const char *file : {secondShard, "manifest.json"}) {
    std::string whole = readFile(path / file);
    for (size_t index = 0; index < whole.size(); ++index) {
      std::string altered = whole;
      altered[index] ^= 1;
      write(file, altered);
      std::string error = tryLoad(1, state(1))[0];
      ASSERT_THAT(error, HasSubstr(file)) << index;
      if (file == secondShard)
        ASSERT_THAT(error, HasSubstr("tensor 'w'")) << index;
    }
    write(file, whole);
  }
  std::string shard = readFile(path / secondShard);
  shard.back() ^= 1;
  write(secondShard, shard);
  expectRefusal({secondShard, "tensor 'w'", "damaged"});
}

TEST_F(Damage, AMissingShardOrManifest) {
  fs::rename(path / secondShard, folder.path / "aside");
  expectRefusal({secondShard, "tensor 'w'", "No such file"});
  fs::rename(folder.path / "aside", path / secondShard);
  fs::remove(path / "manifest.json");
  expectRefusal({firstShard, "manifest.json, which is missing"});
  fs::remove_all(path);
  expectRefusal({"No such file"});
}

TEST_F(Damage, AStaleShard) {
  std::string old = readFile(path / secondShard);
  Options serial;
  serial.serial = 1;
  save(2, state(2, 100), serial);
  write(secondShard, old);
  expectRefusal({secondShard, "tensor 'w'", "stale"});
  save(1, state(1, 100));
  write(secondShard, old);
  expectRefusal({secondShard, "tensor 'w'", "stale"});
}

TEST_F(Damage, PiecesThatDoNotAddUp) {
  expectRefusal([](Json &json) { pieceOf(json)["offsets"][0] = 2; },
                {"tensor 'w'", firstShard, secondShard, "overlap"});
  expectRefusal([](Json &json) { json["tensors"]["w"]["pieces"].erase(1); },
                {"tensor 'w'", "a piece is missing"});
  expectRefusal(
      [](Json &json) { json["tensors"]["w"]["shape"][0] = 5; },
      {"tensor 'w'", secondShard, "does not lie within its shape [5, 4]"});
  expectRefusal([](Json &json) { pieceOf(json)["offsets"][0] = -1; },
                {"tensor 'w'", "no size"});
  expectRefusal([](Json &json) { json["tensors"].erase("x.scale"); },
                {"tensor 'x'", "'x.scale' is missing"});
  expectRefusal([](Json &json) { json["tensors"]["x"].erase("quantization"); },
                {"altered"});
}

TEST_F(Damage, ANewerVersion) {
  expectRefusal(
      [](Json &json) { json = {{"format", json["format"]}, {"version", 2}}; },
      {"version 2", "newer"});
}

TEST_F(Damage, AManifestCannotPointOutside) {
  fs::copy(path / secondShard, folder.path);
  for (const std::string &outside :
       {std::string("../") + secondShard, (folder.path / secondShard).string(),
        std::string("..\0.safetensors", 15), std::string("..")})
    expectRefusal(
        [&](Json &json) {
          json["files"][outside] = json["files"][secondShard];
          json["files"].erase(secondShard);
          pieceOf(json)["file"] = outside;
        },
        {"tensor 'w'", "within the checkpoint's folder"});
}

TEST_F(Damage, InputPastTheLimits) {
  expectRefusal(
      [](Json &json) { json["tensors"]["w"]["shape"] = Extents(65, 1); },
      {"tensor 'w'", "65 dimensions are above the limit of 64"});
  expectRefusal(
      [](Json &json) { json["tensors"]["w"]["shape"] = Extents(2, 1LL << 40); },
      {"tensor 'w'", "too large"});
  write("manifest.json", std::string(1 << 20, '['));
  expectRefusal({"manifest.json", "nested more than 64 deep"});
  fs::resize_file(path / "manifest.json", 1LL << 40);
  expectRefusal({"manifest.json", "above the limit of 268435456"});
}

TEST_F(Damage, OneRankWantsAnotherShapeOrType) {
  auto with = [](const Shard &odd) {
    return
        [=](unsigned rank) { return rank == 2 ? Shards{odd} : state(3)(rank); };
  };
  EXPECT_THAT(tryLoad(3, with(wholeOf("w", {4, 6}))),
              Each(HasSubstr("on rank 2: tensor 'w' is f32[6, 4] in "
                             "'manifest.json', but f32[4, 6] is wanted")));
  EXPECT_THAT(tryLoad(3, with({"w", {Floats(24), FP8RT_I32}, {6, 4}})),
              Each(HasSubstr("but i32[6, 4] is wanted")));
}

TEST_F(Damage, ShardsThatMakeNoTensorAreNotSaved) {
  auto expectFailure = [&](const Shards &second, const char *words) {
    EXPECT_THAT(
        trySave(2, [&](unsigned rank) { return rank ? second : state(2)(0); }),
        Each(HasSubstr(words)));
  };
  Shard good = partOf("w", {6, 4}, 0, 1, 2);
  expectFailure({}, "tensor 'w': a piece is missing");
  expectFailure({boxOf("w", {6, 4}, {2, 0}, {4, 4})},
                "tensor 'w': the pieces [0:3, 0:4] of rank 0 and [2:6, 0:4] of "
                "rank 1 overlap");
  expectFailure({partOf("w", {7, 4}, 0, 1, 2)},
                "it is f32[6, 4] on rank 0, but f32[7, 4] on rank 1");
  expectFailure({boxOf("w", {6, 4}, {4, 0}, {3, 4})},
                "[4:7, 0:4] does not lie within");
  expectFailure({good, partOf("w", {6, 4}, 0, 0, 2, 9)},
                "hold different values");
  expectFailure({good, wholeOf("x.scale", {1, 1})}, "needed for the scales");
  expectFailure({good, wholeOf("\xFF", {1, 1})}, "must be UTF-8");
  expectFailure({good, wholeOf("__metadata__", {1, 1})},
                "cannot hold a tensor '__metadata__'");
  expectFailure({good, {"deep", Floats(1), Extents(65, 1)}}, "limit of 64");
  expectFailure(
      {good, Shard{"q", {Codes(4), FP8RT_I8}, {4}}.withScales({2}, Floats(3))},
      "it has 3 scales, and blocks of [2] need 2");
  expectLoad(3, state(3));
  EXPECT_THAT(namesIn(folder.path), ElementsAre("checkpoint"));
}

TEST_F(Damage, AGroupGoesOnAfterItsRanksDisagree) {
  EXPECT_THAT(
      onRanks(2,
              [&](fp8rt::Group &group) {
                bool isOdd = group.rank() == 1;
                Shards shards = state(2, 7)(group.rank());
                auto saving = [&](const fs::path &to,
                                  const Options &options = {}) {
                  return errorOf([&] {
                    fp8rt::save(to, &group, viewsOf(shards), options);
                  });
                };
                Options serial, refusing;
                serial.serial = isOdd;
                refusing.refusal = isOdd ? "no thanks" : nullptr;
                EXPECT_THAT(
                    saving(path, serial),
                    HasSubstr(
                        "rank 0 saves in parallel, but rank 1 saves serially"));
                EXPECT_THAT(saving(path, refusing),
                            HasSubstr("on rank 1: no thanks"));
                EXPECT_THAT(saving(isOdd ? folder.path / "other" : path),
                            HasSubstr("must give one path"));
                EXPECT_THAT(errorOf([&] {
                              isOdd ? fp8rt::load(path, &group, {})
                                    : fp8rt::save(path, &group, {});
                            }),
                            HasSubstr("but rank 1 loads"));
                EXPECT_EQ(saving(path), "no error");
              }),
      Each("no error"));
  expectLoad(3, state(3, 7));
}

} // namespace
} // namespace fp8::rt::test
