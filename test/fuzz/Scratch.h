//===- Scratch.h - A file for parsers that take a path ----------*- C++ -*-===//

#ifndef FP8_TEST_FUZZ_SCRATCH_H
#define FP8_TEST_FUZZ_SCRATCH_H

#include "Fuzzer.h"

#include "support/File.h"

#include <sys/mman.h>
#include <unistd.h>

namespace fp8::rt {

/// A file in memory, linked as `name` from a folder of its own.
struct Scratch {
  explicit Scratch(const char *name) : name(name) {
    create_directory(folder);
    create_symlink("/proc/self/fd/" + std::to_string(file.get()),
                   folder / name);
  }
  ~Scratch() {
    std::error_code ignored;
    remove_all(folder, ignored);
  }

  void fill(std::string_view bytes) const {
    require(ftruncate(file.get(), 0) == 0 &&
                lseek(file.get(), 0, SEEK_SET) == 0,
            "the file can be emptied");
    file.write(asBytes(bytes));
  }

  Descriptor file{memfd_create("input", 0)};
  std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("fp8-fuzz-" + uniqueToken());
  std::string name;
};

} // namespace fp8::rt

#endif // FP8_TEST_FUZZ_SCRATCH_H
