//===- LimitsTest.cpp - Files past the limits are refused cheaply ---------===//

#include "Files.h"
#include "Fixture.h"

#include "huggingface/Config.h"
#include "program/ModelFolder.h"

#include <sys/resource.h>

namespace fp8::rt::test {
namespace {

std::string repeated(std::string_view item, size_t count) {
  std::string text;
  for (size_t index = 0; index < count; ++index)
    text.append(item).push_back(',');
  text.pop_back();
  return text;
}

/// A header with one tensor of a single byte.
std::string headerOfRank(size_t dims, std::string_view metadata = "{}") {
  return fmt::format(R"({{"__metadata__":{},"w":{{"dtype":"U8","shape":[{}],)"
                     R"("data_offsets":[0,1]}}}})",
                     metadata, repeated("1", dims));
}

class Limits : public testing::Test {
protected:
  /// `read` runs in a process with a second of CPU time and 1 GB of memory.
  /// Mapped files do not count as memory.
  static void expectRefusal(const std::function<void()> &read,
                            const std::string &words) {
    auto run = [&] {
#if !__has_feature(address_sanitizer) && !__has_feature(thread_sanitizer)
      rlimit second{1, 1}, gigabyte{1'000'000'000, 1'000'000'000};
      if (setrlimit(RLIMIT_CPU, &second) || setrlimit(RLIMIT_DATA, &gigabyte))
        _exit(1);
#endif
      std::fputs(errorOf(read).c_str(), stderr);
      _exit(0);
    };
    EXPECT_EXIT(run(), testing::ExitedWithCode(0), HasSubstr(words));
  }

  /// The rest of it is a hole.
  fs::path writeLong(const char *name, std::string_view start, size_t bytes) {
    fs::resize_file(folder.write(name, start), bytes);
    return folder.path / name;
  }

  void expectWeightsRefusal(std::string_view header, const std::string &words) {
    fs::path path = folder.write("w", safetensorsOf(header, "x"));
    expectRefusal([&] { std::ignore = fp8rt::Tensors(path); }, words);
  }

  void expectJsonLimits(const char *name, size_t maxBytes,
                        const std::function<void()> &read) {
    writeLong(name, "{", maxBytes + 1);
    expectRefusal(read,
                  fmt::format("JSON are above the limit of {}", maxBytes));
    folder.write(name, std::string(15'000'000, '['));
    expectRefusal(read, "nested more than 64 deep");
    folder.write(name, '[' + repeated("0", (1 << 22) + 1) + ']');
    expectRefusal(read, "more than 4194304 items");
  }

  TemporaryFolder folder;
};

TEST_F(Limits, OfAManifest) {
  auto open = [&] { std::ignore = fp8rt::Checkpoint(folder.path); };
  expectJsonLimits("manifest.json", 256 << 20, open);

  auto write = [&](std::string_view shape, std::string_view pieces) {
    folder.write("manifest.json",
                 fmt::format(R"({{"format":"fp8c-checkpoint","version":1,
        "metadata":"","checksum":"","files":{{}},"tensors":{{
        "w":{{"dtype":"u8","shape":[{}],"pieces":[{}]}}}}}})",
                             shape, pieces));
  };
  write(repeated("1", 500'000), "");
  expectRefusal(open, "500000 dimensions are above the limit of 64");
  write("9007199254740993", "");
  expectRefusal(open, "the limit is 9007199254740992 bytes");
  write("", repeated(R"({"file":"","offsets":[],"shape":[],"checksum":""})",
                     65'537));
  expectRefusal(open, "65537 pieces are above the limit of 65536");
}

TEST_F(Limits, OfAModelsIndexAndConfig) {
  expectJsonLimits(modelIndexName, 100'000'000,
                   [&] { std::ignore = fp8rt::Tensors(folder.path); });
  expectJsonLimits(modelConfigName, 16 << 20,
                   [&] { readModelConfig(folder.path); });
}

TEST_F(Limits, OfSafetensors) {
  fp8rt::Tensors most(
      folder.write("most", safetensorsOf(headerOfRank(64), "x")));
  EXPECT_EQ(most.at("w").dims, 64);
  expectWeightsRefusal(headerOfRank(65),
                       "65 dimensions are above the limit of 64");
  expectWeightsRefusal(headerOfRank(4'000'000), "may have 64 dimensions");
  expectWeightsRefusal("{\"w\":" + std::string(15'000'000, '['),
                       "nested more than 64 deep");
  std::string objects = "{\"a\":[" + repeated("0,{}", 1'000'000) + "]}";
  expectWeightsRefusal("{\"w\":" + objects + '}',
                       "more than 256 keys and values");
  expectWeightsRefusal(headerOfRank(1, objects), "does not map strings");

  // The size is 100,000,001.
  fs::path path = writeLong("w", {"\x01\xE1\xF5\x05\0\0\0\0{", 9}, 1 << 27);
  expectRefusal([&] { std::ignore = fp8rt::Tensors(path); },
                "100000001 bytes of header are above the limit of 100000000");
}

TEST_F(Limits, OfPyTorchsShards) {
  auto expect = [&](const std::string &sharding, const std::string &words) {
    Json metadata{{"DCP_SHARDING_INFO", sharding}};
    folder.write(firstShard,
                 safetensorsOf(headerOfRank(1, metadata.dump()), "x"));
    expectRefusal([&] { std::ignore = fp8rt::Checkpoint(folder.path); }, words);
  };
  expect(std::string(1'000'000, '['), "nested more than 64 deep");
  expect(R"({"w":{"saved_offsets":[)" + repeated("0", 65) + "]}}",
         "65 dimensions are above the limit of 64");
  expect(R"({"w":{"saved_offsets":[9007199254740992]}})", "too large");
}

TEST_F(Limits, OfAProgram) {
  std::string file = readFile(FP8_TEST_DATA "/version-2.fp8x");
  auto open = [&](uint32_t bytes) {
    uint32_t prefix = bytes - sizeof prefix;
    std::memcpy(file.data(), &prefix, sizeof prefix);
    fs::path path = writeLong("model.fp8x", file, bytes);
    return [=] { std::ignore = fp8rt::Program(path); };
  };
  expectRefusal(open(1U << 31), "bytes are above the limit of 2147483646");
  // Damage within the limit shows without a copy of the file.
  file[file.size() / 2] ^= 1;
  expectRefusal(open((1U << 31) - 8), "its checksum does not match");
}

} // namespace
} // namespace fp8::rt::test
