//===- OrdinaryTest.cpp - Files as caches and editors leave them ----------===//

#include "Files.h"
#include "Fixture.h"

#include "fp8rt/export.h"
#include "support/Json.h"

namespace fp8::rt::test {
namespace {

/// With a byte-order mark, tabs, CRLF and a final line break.
std::string asEdited(std::string_view json) {
  std::string text = "\xEF\xBB\xBF";
  for (char next : OrderedJson::parse(json).dump(1, '\t', true) + '\n')
    text += next == '\n' ? "\r\n" : std::string(1, next);
  return text;
}

std::map<std::string, std::string> contentsOf(const fs::path &folder) {
  std::map<std::string, std::string> contents;
  for (const std::string &name : namesIn(folder))
    contents[name] = readFile(folder / name);
  return contents;
}

class Ordinary : public Checkpoints {
protected:
  /// A copy of `clean` as in the Hugging Face cache: relative links to blobs,
  /// reached through a link. Its JSON is edited, and its tensors move by
  /// `shift`.
  fs::path roughen(const fs::path &clean, size_t shift) {
    fs::path cache = folder.path / ("mes modèles [1] " + uniqueToken());
    fs::create_directories(cache / "blobs");
    fs::create_directories(cache / "snapshots/0");
    for (const auto &[name, contents] : contentsOf(clean)) {
      fs::path blob = "blobs/" + uniqueToken();
      folder.write(cache / blob, name.ends_with(".json")
                                     ? asEdited(contents)
                                     : withDataShifted(contents, shift));
      fs::create_symlink("../.." / blob, cache / "snapshots/0" / name);
    }
    fs::create_directory_symlink("snapshots/0", cache / "à jour");
    return cache / "à jour/";
  }

  static void exportTo(const fs::path &target, const fs::path &checkpoint,
                       const fs::path &base, const char *recipe) {
    fp8rt_export_options options{.struct_size = sizeof options,
                                 .base = base.c_str(),
                                 .recipe = recipe,
                                 .max_shard_bytes = 1};
    fp8rt::check(fp8rt_checkpoint_export(fp8rt::Checkpoint(checkpoint).get(),
                                         target.c_str(), &options));
  }
};

TEST_F(Ordinary, ACheckpointLoadsAndIsSavedOver) {
  auto state = [](unsigned ranks, float first) {
    return [=](unsigned rank) {
      return Shards{partOf("poids d'été", {6, 4}, 0, rank, ranks, first)};
    };
  };
  save(2, state(2, 0));
  // Its shards' headers have checksums, and so cannot grow.
  path = roughen(path, 0);
  folder.write(path / "notes.safetensors", "not a shard");
  expectLoad(3, state(3, 0));

  fs::path blobs = fs::canonical(path / "../../blobs");
  auto before = contentsOf(blobs);
  save(1, state(1, 7));
  expectLoad(3, state(3, 7));
  EXPECT_EQ(contentsOf(blobs), before);
}

TEST_F(Ordinary, PyTorchsShardsMergeAlike) {
  fs::path clean = FP8_TEST_DATA "/checkpoints/pytorch/sharded";
  fp8rt::Checkpoint(clean).merge(folder.path / "clean");
  for (size_t shift : {1, 2, 4}) {
    fp8rt::Checkpoint(roughen(clean, shift)).merge(folder.path / "fusionné 1");
    EXPECT_EQ(readFile(folder.path / "fusionné 1"),
              readFile(folder.path / "clean"));
  }
}

TEST_F(Ordinary, ABaseModelExportsAlike) {
  Shard query = wholeOf("q_proj.weight", {4, 8});
  save(1, everywhere({query, wholeOf("k_proj.weight", {4, 8}, 50)}));
  folder.write("config.json", R"({"model_type":"llama","name":"modèle"})");
  fs::path base = folder.path / "base";
  exportTo(base, path, folder.path, "none");
  ASSERT_TRUE(fs::exists(base / "model.safetensors.index.json"));

  // The other weight now comes from the base's shards.
  save(1, everywhere({query}));
  fs::path clean = folder.path / "clean", rough = folder.path / "exporté 1";
  exportTo(clean, path, base, "rowwise,q_*=tensorwise");
  exportTo(rough, roughen(path, 0), roughen(base, 1),
           " rowwise ,\tq_* = tensorwise,\r\n");
  EXPECT_EQ(contentsOf(rough), contentsOf(clean));
}

} // namespace
} // namespace fp8::rt::test
