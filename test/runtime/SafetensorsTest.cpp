//===- SafetensorsTest.cpp - Reading and writing tensor files -------------===//

#include "Support.h"

#include "program/Safetensors.h"

#include <sys/resource.h>

#include <csignal>

namespace fp8::rt::test {
namespace {

namespace fs = std::filesystem;

std::string fileOf(std::string_view header, std::string_view data) {
  uint64_t size = header.size();
  return std::string(reinterpret_cast<const char *>(&size), sizeof size)
      .append(header)
      .append(data);
}

std::string entry(std::string_view name, std::string_view dtype,
                  std::string_view shape, std::string_view offsets) {
  return fmt::format(
      R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, dtype,
      shape, offsets);
}

std::string textOf(Bytes bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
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
  TensorSet set = read(fileOf("{" + entry("scalar", "F32", "", "3,7") + "," +
                                  entry("none", "BF16", "0,5", "3,3") + "," +
                                  entry("bytes", "F8_E4M3", "1,3", "0,3") +
                                  R"(,"__metadata__":{"a":"b"}} )",
                              "abcdefg"));
  EXPECT_EQ(textOf(set.find("scalar")->data), "defg");
  EXPECT_THAT(set.find("none")->shape, ElementsAre(0, 5));
  EXPECT_EQ(set.find("bytes")->dtype, fb::DType::E4M3);
  EXPECT_EQ(set.find("absent"), nullptr);
}

TEST_F(Safetensors, AForeignTypeIsAnErrorOnlyIfUsed) {
  TensorSet set =
      read(fileOf("{" + entry("z", "C64", "1", "0,8") + "}", "12345678"));
  EXPECT_THAT(errorOf([&] { set.find("z"); }),
              AllOf(HasSubstr("'z'"), HasSubstr("C64")));
}

TEST_F(Safetensors, RefusesMalformedFiles) {
  std::string a = entry("a", "U8", "2", "0,2");
  const std::pair<std::string, const char *> cases[] = {
      {"", "only 0 bytes"},
      {"module { func.func @main() }", "not a safetensors file"},
      {fileOf("[]", ""), "not a safetensors file"},
      {fileOf("{" + a + "}", "").substr(0, 20), "cut short within its header"},
      {fileOf("{" + a + "}", "x"), "cut short"},
      {fileOf("{" + a + "}", "xyz"), "1 bytes follow"},
      {fileOf("{" + a, "xy"), "not valid JSON"},
      {fileOf("{" + a + "," + a + "}", "xy"), "'a' is listed twice"},
      {fileOf("{" + a + "," + entry("b", "U8", "2", "1,3") + "}", "xyz"),
       "'b' overlaps"},
      {fileOf("{" + entry("a", "U8", "2", "1,3") + "}", "xyz"),
       "'a' follows a gap"},
      {fileOf("{" + entry("a", "F32", "2", "0,2") + "}", "xy"),
       "f32[2] needs 8"},
      {fileOf("{" + entry("a", "U8", "-2", "0,2") + "}", "xy"), "'shape'"},
      {fileOf("{" + entry("a", "U8", "2.0", "0,2") + "}", "xy"), "'shape'"},
      {fileOf("{" + entry("a", "U8", "4294967296,4294967296", "0,0") + "}", ""),
       "too large"},
      {fileOf("{" + entry("a", "U8", "2", "2,0") + "}", "xy"), "not a range"},
      {fileOf(R"({"a":5})", ""), "'dtype'"},
      {fileOf(R"({"a":[]})", ""), "'dtype'"},
      {fileOf(R"({"__metadata__":{"a":1}})", ""), "__metadata__"},
      {fileOf(R"({"a":)" + std::string(100'000, '['), ""),
       "nested too deeply"}};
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
      fileOf(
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
    EXPECT_EQ(textOf(copy.find(name)->data), textOf(tensor.data));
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
  EXPECT_EQ(textOf(readSafetensors(target).find("a")->data), "new");
}

} // namespace

} // namespace fp8::rt::test
