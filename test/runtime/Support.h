//===- Support.h - What every test of the runtime uses ----------*- C++ -*-===//

#ifndef FP8RT_TEST_RUNTIME_SUPPORT_H
#define FP8RT_TEST_RUNTIME_SUPPORT_H

#include "fp8rt/Runtime.h"
#include "program_generated.h"
#include "support/Error.h"
#include "support/File.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <optional>
#include <thread>

namespace fp8::rt::test {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using Floats = std::vector<float>;

/// Long enough for the slowest machine. Only a failing test waits it out.
constexpr std::chrono::milliseconds patience = 60s;

/// The message that `body` throws, or "no error".
inline std::string errorOf(const std::function<void()> &body) {
  try {
    body();
    return "no error";
  } catch (const std::exception &error) {
    return error.what();
  }
}

/// Runs `body` on `count` threads at once, and returns errorOf() for each.
inline std::vector<std::string>
errorsOf(unsigned count, const std::function<void(unsigned)> &body) {
  std::vector<std::string> errors(count);
  std::vector<std::jthread> threads(count);
  for (unsigned i = 0; i < count; ++i)
    threads[i] =
        std::jthread([&, i] { errors[i] = errorOf([&] { body(i); }); });
  threads.clear();
  return errors;
}

inline void inParallel(unsigned count,
                       const std::function<void(unsigned)> &body) {
  EXPECT_THAT(errorsOf(count, body), Each("no error"));
}

/// first, first + step, ...
inline Floats ramp(size_t count, float first = 0, float step = 1) {
  Floats values(count);
  for (size_t i = 0; i < count; ++i)
    values[i] = first + step * float(i);
  return values;
}

inline std::string readFile(const std::filesystem::path &path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

class TemporaryFolder {
public:
  TemporaryFolder() { std::filesystem::create_directory(path); }
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::filesystem::path write(const std::string &name,
                              std::string_view contents) const {
    std::ofstream(path / name, std::ios::binary) << contents;
    return path / name;
  }

  const std::filesystem::path path = std::filesystem::path(testing::TempDir()) /
                                     ("fp8rt-test-" + uniqueToken());
};

/// Sets an environment variable until the end of the scope.
class Setting {
public:
  Setting(const char *name, const char *value) : name(name) {
    if (const char *old = std::getenv(name))
      previous = old;
    setenv(name, value, 1);
  }
  ~Setting() { previous ? setenv(name, previous->c_str(), 1) : unsetenv(name); }

private:
  const char *name;
  std::optional<std::string> previous;
};

} // namespace fp8::rt::test

#endif // FP8RT_TEST_RUNTIME_SUPPORT_H
