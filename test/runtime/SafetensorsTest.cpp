//===- SafetensorsTest.cpp - Reading and writing tensor files -------------===//

#include "Files.h"

#include "program/Safetensors.h"

#include <sys/resource.h>

#include <csignal>

namespace fp8::rt::test {
namespace {

namespace fs = std::filesystem;

std::string entry(std::string_view name, std::string_view dtype,
                  std::string_view shape, std::string_view offsets) {
  return fmt::format(
      R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, dtype,
      shape, offsets);
}

class Safetensors : public testing::Test {
protected:
  TensorSet read(std::string_view contents) const {
    return readSafetensors(folder.write("t.safetensors", contents));
  }

  static TensorSet oneTensor(std::string_view data) {
    TensorSet set;
    set.add("a", {fb::DType::U8, {int64_t(data.size())}, asBytes(data)});
    return set;
  }

  TemporaryFolder folder;
};

TEST_F(Safetensors, ReadsScalarsEmptyTensorsAndUnalignedData) {
  TensorSet set =
      read(safetensorsOf("{" + entry("scalar", "F32", "", "3,7") + "," +
                             entry("none", "BF16", "0,5", "3,3") + "," +
                             entry("bytes", "F8_E4M3", "1,3", "0,3") +
                             R"(,"__metadata__":{"a":"b"}} )",
                         "abcdefg"));
  EXPECT_EQ(asText(set.find("scalar")->data), "defg");
  EXPECT_THAT(set.find("none")->shape, ElementsAre(0, 5));
  EXPECT_EQ(set.find("bytes")->dtype, fb::DType::E4M3);
  EXPECT_EQ(set.find("absent"), nullptr);
}

TEST_F(Safetensors, AForeignTypeIsAnErrorOnlyIfUsed) {
  TensorSet set = read(
      safetensorsOf("{" + entry("z", "C64", "1", "0,8") + "}", "12345678"));
  EXPECT_THAT(errorOf([&] { set.find("z"); }),
              AllOf(HasSubstr("'z'"), HasSubstr("C64")));
}

TEST_F(Safetensors, RefusesMalformedFiles) {
  std::string a = entry("a", "U8", "2", "0,2");
  const std::pair<std::string, const char *> cases[] = {
      {"", "only 0 bytes"},
      {"module { func.func @main() }", "not a safetensors file"},
      {safetensorsOf("[]", ""), "not a safetensors file"},
      {safetensorsOf("{" + a + "}", "").substr(0, 20),
       "cut short within its header"},
      {safetensorsOf("{" + a + "}", "x"), "cut short"},
      {safetensorsOf("{" + a + "}", "xyz"), "1 bytes follow"},
      {safetensorsOf("{" + a, "xy"), "not valid JSON"},
      {safetensorsOf("{" + a + "," + a + "}", "xy"), "'a' is listed twice"},
      {safetensorsOf("{" + a + "," + entry("b", "U8", "2", "1,3") + "}", "xyz"),
       "'b' overlaps"},
      {safetensorsOf("{" + entry("a", "U8", "2", "1,3") + "}", "xyz"),
       "'a' follows a gap"},
      {safetensorsOf("{" + entry("a", "F32", "2", "0,2") + "}", "xy"),
       "f32[2] needs 8"},
      {safetensorsOf("{" + entry("a", "U8", "-2", "0,2") + "}", "xy"),
       "'shape'"},
      {safetensorsOf("{" + entry("a", "U8", "2.0", "0,2") + "}", "xy"),
       "'shape'"},
      {safetensorsOf(
           "{" + entry("a", "U8", "4294967296,4294967296", "0,0") + "}", ""),
       "too large"},
      {safetensorsOf("{" + entry("a", "U8", "2", "2,0") + "}", "xy"),
       "not a range"},
      {safetensorsOf(R"({"a":5})", ""), "'dtype'"},
      {safetensorsOf(R"({"a":[]})", ""), "'dtype'"},
      {safetensorsOf(R"({"__metadata__":{"a":1}})", ""), "__metadata__"},
      {safetensorsOf(R"({"__metadata__":{"a":{}}})", ""), "__metadata__"},
      {safetensorsOf("  ", "{}"), "not a safetensors file"},
      {safetensorsOf(R"({"a":)" + std::string(100'000, '['), ""),
       "nested more than 64 deep"}};
  for (const auto &[contents, message] : cases)
    EXPECT_THAT(errorOf([&] { read(contents); }),
                AllOf(HasSubstr("t.safetensors"), HasSubstr(message)));
}

TEST_F(Safetensors, NamesAPathThatCannotBeRead) {
  EXPECT_THAT(errorOf([&] { readSafetensors(folder.path / "absent"); }),
              HasSubstr("absent': No such file"));
  EXPECT_THAT(errorOf([&] { readSafetensors(folder.path); }),
              HasSubstr("not a regular file"));
}

TEST_F(Safetensors, WritesTheFormatWithWideTypesFirst) {
  TensorSet set = oneTensor("x");
  set.add("b", {fb::DType::F32, {}, asBytes("1234")});
  writeSafetensors(folder.path / "out", set);
  EXPECT_EQ(
      readFile(folder.path / "out"),
      safetensorsOf(
          R"({"a":{"data_offsets":[4,5],"dtype":"U8","shape":[1]},"b":{"data_offsets":[0,4],"dtype":"F32","shape":[]}}       )",
          "1234x"));
}

TEST_F(Safetensors, KeepsEveryTensorOfAFileFromPyTorch) {
  TensorSet original = readSafetensors(FP8_TEST_DATA "/casts.safetensors");
  writeSafetensors(folder.path / "copy", original);
  TensorSet copy = readSafetensors(folder.path / "copy");
  ASSERT_FALSE(original.all().empty());
  for (const auto &[name, tensor] : original.all()) {
    EXPECT_EQ(copy.find(name)->dtype, tensor.dtype);
    EXPECT_EQ(copy.find(name)->shape, tensor.shape);
    EXPECT_EQ(asText(copy.find(name)->data), asText(tensor.data));
  }
}

TEST_F(Safetensors, AFailedWriteLeavesTheOldFileAndNothingElse) {
  fs::path path = folder.write("out", "old");
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  rlimit small{100, limit.rlim_max};
  auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  std::string error = errorOf(
      [&] { writeSafetensors(path, oneTensor(std::string(1000, 'x'))); });
  setrlimit(RLIMIT_FSIZE, &limit);
  std::signal(SIGXFSZ, handler);

  EXPECT_THAT(error, HasSubstr("out': File too large"));
  EXPECT_EQ(readFile(path), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path), {}), 1);
}

TEST_F(Safetensors, WritesThroughALink) {
  fs::path target = folder.write("target", "old");
  fs::create_symlink(target, folder.path / "link");
  writeSafetensors(folder.path / "link", oneTensor("new"));
  EXPECT_EQ(asText(readSafetensors(target).find("a")->data), "new");
}

} // namespace

} // namespace fp8::rt::test
