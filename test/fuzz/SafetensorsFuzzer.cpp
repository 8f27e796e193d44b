//===- SafetensorsFuzzer.cpp - Reads safetensors files --------------------===//
//
// A file is read as weights, and then as a shard from PyTorch.
//
//===----------------------------------------------------------------------===//

#include "Scratch.h"

#include "checkpoint/Torch.h"
#include "huggingface/StoredCodes.h"
#include "support/Error.h"

#include <cstring>

using namespace fp8::rt;

static bool reads(std::string_view input) {
  static const Scratch scratch("shard.safetensors");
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
