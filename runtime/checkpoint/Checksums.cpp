//===- Checksums.cpp - Hashes of the blocks of a piece --------------------===//

#include "checkpoint/Checksums.h"

#include <fmt/format.h>
// Has XXH3 use the widest vectors of the CPU.
#include <xxh_x86dispatch.h>

namespace fp8::rt::checkpoint {

std::string checksumOf(Bytes bytes) {
  return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

void BlockHasher::add(Bytes bytes) {
  while (!bytes.empty()) {
    Bytes taken =
        bytes.first(std::min(bytes.size(), blockBytes - partial.size()));
    bytes = bytes.subspan(taken.size());
    if (taken.size() < blockBytes) {
      partial.insert(partial.end(), taken.begin(), taken.end());
      taken = partial;
    }
    if (taken.size() == blockBytes) {
      checksums += checksumOf(taken);
      partial.clear();
    }
  }
}

std::string BlockHasher::finish() {
  return partial.empty() ? checksums : checksums + checksumOf(partial);
}

} // namespace fp8::rt::checkpoint
