//===- SafetensorsFuzzer.cpp - Reads safetensors files --------------------===//
//
// A file is read as weights, and then as a shard from PyTorch.
//
//===----------------------------------------------------------------------===//

#include "Fuzzer.h"

#include "checkpoint/Torch.h"
#include "huggingface/StoredCodes.h"
#include "support/Error.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

using namespace fp8::rt;
namespace fs = std::filesystem;

namespace {

/// A file in memory, under a name that a shard may have.
struct Scratch {
  Scratch() {
    fs::create_directory(folder);
    fs::create_symlink(fmt::format("/proc/self/fd/{}", file.get()),
                       folder / name);
  }
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }

  void fill(std::string_view bytes) const {
    require(ftruncate(file.get(), 0) == 0 &&
                lseek(file.get(), 0, SEEK_SET) == 0,
            "the file can be emptied");
    file.write(asBytes(bytes));
  }

  Descriptor file{memfd_create("input", 0)};
  fs::path folder = fs::temp_directory_path() / ("fp8-fuzz-" + uniqueToken());
  std::string name = "shard.safetensors";
};

bool reads(std::string_view input) {
  static const Scratch scratch;
  scratch.fill(input);
  bool isRead = false;
  try {
    TensorSet tensors = readSafetensors(scratch.folder / scratch.name);
    isRead = true;
    // The sanitizer does not watch mapped memory.
    for (const auto &[name, tensor] : tensors.all())
      require(tensor.data.data() >= tensor.file->bytes().data() &&
                  tensor.data.end() <= tensor.file->bytes().end(),
              "a tensor lies within its file");
    typeExponents(tensors);
    checkpoint::inferManifest(scratch.folder, {&scratch.name, 1});
  } catch (const Error &) {
    return isRead;
  }
  return true;
}

} // namespace

bool parses(std::string_view input) {
  if (reads(input))
    return true;
  // A mutation that lengthens the header would never put its size right.
  std::string mended(input);
  size_t end = mended.rfind('}');
  uint64_t size = end + 1 - sizeof size;
  if (end == std::string::npos || end < sizeof size)
    return false;
  std::memcpy(mended.data(), &size, sizeof size);
  return mended != input && reads(mended);
}
