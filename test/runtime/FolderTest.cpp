//===- FolderTest.cpp - Weights from a Hugging Face folder ----------------===//

#include "Draft.h"
#include "Files.h"

#include <sys/mman.h>
#include <unistd.h>

namespace fp8::rt::test {
namespace {

namespace fs = std::filesystem;
using enum fb::Role;

class Folder : public testing::Test {
protected:
  void save(const char *file, const char *name, float value) const {
    Values().with(name, {32}, Floats(32, value)).save(folder.path / file);
  }

  void writeIndex(std::string_view map) const {
    folder.write(
        "model.safetensors.index.json",
        fmt::format(R"({{"metadata": {{}}, "weight_map": {{{}}}}})", map));
  }

  /// Returns a + b, where b may also be named c or d.
  float sum() const {
    Draft draft;
    fb::Slice a = draft.tensor("a", Weight, {32}),
              b = draft.tensor("b", Weight, {32}),
              y = draft.tensor("y", Output, {32});
    draft.program.tensors[b.index()]->aliases = {"c", "d"};
    draft.add(a, b, y);
    fp8rt::Session session(draft.openThroughApi());
    session.load(fp8rt::Tensors(folder.path));
    session.run(0);
    return read(session, y, 32)[0];
  }

  std::string error() const {
    return errorOf([&] { sum(); });
  }

  TemporaryFolder folder;
};

TEST_F(Folder, OneFileBehindALinkWithAliasesInOrder) {
  Values()
      .with("a", {32}, Floats(32, 1))
      .with("d", {32}, Floats(32, 100))
      .with("c", {32}, Floats(32, 10))
      .save(folder.path / "blob");
  fs::create_symlink("blob", folder.path / "model.safetensors");
  EXPECT_EQ(sum(), 11);
  fs::remove(folder.path / "blob");
  EXPECT_THAT(error(), HasSubstr("model.safetensors': No such file"));
}

TEST_F(Folder, ShardsAreThoseOfTheIndex) {
  save("one.safetensors", "a", 1);
  save("two.safetensors", "d", 10);
  save("stale.safetensors", "b", 100);
  writeIndex(R"("a": "one.safetensors", "d": "two.safetensors")");
  EXPECT_EQ(sum(), 11);
}

TEST_F(Folder, WeightsAndInputsNeedNoAlignment) {
  Draft draft;
  fb::Slice x = draft.tensor("x", Input, {32}),
            a = draft.tensor("a", Weight, {32}),
            b = draft.tensor("b", Weight, {32}),
            y = draft.tensor("y", Output, {32}), sum = draft.scratch(128);
  draft.add(a, b, sum);
  draft.add(sum, x, y);
  fp8rt::Program program(folder.write("mod\u00E8le 1.fp8x", draft.serialize()));
  Values()
      .with("x", {32}, ramp(32))
      .with("a", {32}, ramp(32, 100))
      .with("b", {32}, std::vector<double>(32, 0.5), FP8RT_F64)
      .save(folder.path / "aligned");
  for (size_t shift = 1; shift < 8; ++shift) {
    fp8rt::Tensors tensors(folder.write(
        "d\u00E9cal\u00E9 " + std::to_string(shift),
        withDataShifted(readFile(folder.path / "aligned"), shift)));
    fp8rt::Session session(program);
    session.load(tensors);
    session.setInputs(0, tensors);
    session.run(0);
    EXPECT_EQ(read(session, y, 32), ramp(32, 100.5, 2));
  }
}

TEST_F(Folder, WhatIsMissingIsNamed) {
  EXPECT_THAT(error(), testing::EndsWith("has neither model.safetensors nor "
                                         "model.safetensors.index.json"));
  folder.write("pytorch_model.bin", "");
  EXPECT_THAT(error(), HasSubstr(".bin files cannot be read"));
  for (auto [text, cause] : {std::pair("", "it is not valid JSON"),
                             {"{}", "'weight_map' is missing"},
                             {"[]", "'weight_map' is missing"},
                             {R"({"weight_map": {"a": 1}})",
                              "'weight_map' gives tensor 'a' no file"}}) {
    folder.write("model.safetensors.index.json", text);
    EXPECT_THAT(error(), HasSubstr(std::string("index.json': ") + cause));
  }

  save("one.safetensors", "a", 1);
  writeIndex(R"("a": "one.safetensors", "b": "two.safetensors")");
  EXPECT_THAT(error(), AllOf(HasSubstr("a shard that"),
                             HasSubstr("two.safetensors': No such file")));
  writeIndex(R"("a": "one.safetensors", "b": "one.safetensors")");
  EXPECT_THAT(error(), AllOf(HasSubstr("puts tensor 'b' in"),
                             HasSubstr("one.safetensors', which lacks it")));
  writeIndex(R"("a": "one.safetensors")");
  EXPECT_THAT(error(), HasSubstr("weight 'b' (or 'c', 'd') is missing from '" +
                                 folder.path.string()));
}

TEST_F(Folder, ARankTouchesOnlyThePagesOfItsPart) {
  // Each half of a row fills three pages, and the other rank's middle one
  // faults.
  const int64_t page = sysconf(_SC_PAGESIZE), half = 3 * page / 4, rows = 4;
  Draft draft("cpu", {2});
  fb::Slice s = draft.tensor("s", State, {rows, 2 * half});
  draft.cut(s, 1, {0}, {{0, half}, {half, half}});
  Floats whole = ramp(rows * 2 * half);
  Values()
      .with("s", {rows, 2 * half}, whole)
      .save(folder.path / "model.safetensors");

  TemporaryFolder meeting;
  inParallel(2, [&](unsigned rank) {
    fp8rt::Tensors weights(folder.path);
    auto data = reinterpret_cast<uintptr_t>(weights.at("s").data);
    for (int64_t row = 0; row < rows; ++row) {
      uintptr_t theirs = data + (2 * row + 1 - rank) * 3 * page;
      ASSERT_EQ(mprotect(reinterpret_cast<void *>((theirs / page + 1) * page),
                         page, PROT_NONE),
                0);
    }
    fp8rt::Session session(draft.openThroughApi(),
                           asRank(rank, 2, meeting.path));
    session.load(weights);
    EXPECT_EQ(session.memory().loaded, rows * half * sizeof(float));
    EXPECT_EQ(read(session, s, rank == 0 ? whole.size() : 0),
              rank == 0 ? whole : Floats());
  });
}

} // namespace
} // namespace fp8::rt::test
