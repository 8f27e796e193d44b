//===- Checksums.h - Hashes of the blocks of a piece ------------*- C++ -*-===//

#ifndef FP8RT_CHECKPOINT_CHECKSUMS_H
#define FP8RT_CHECKPOINT_CHECKSUMS_H

#include "support/File.h"

#include <string>
#include <vector>

namespace fp8::rt::checkpoint {

/// A piece has a checksum for each block of this size, so that a rank can check
/// a part of it. The format fixes it.
constexpr size_t blockBytes = 64 << 10;
constexpr size_t checksumDigits = 16;
/// Data moves in slabs of at most this size.
constexpr size_t slabBytes = 2 << 20;

/// XXH3, in hexadecimal.
std::string checksumOf(Bytes bytes);

/// The key in a shard's metadata of the checksums of a tensor's blocks.
inline std::string checksumsKey(const std::string &tensor) {
  return "fp8c.checksums:" + tensor;
}

/// Takes a piece in runs of any length.
class BlockHasher {
public:
  void add(Bytes bytes);
  /// The checksums of the blocks, end to end.
  std::string finish();

private:
  std::string checksums;
  std::vector<std::byte> partial;
};

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_CHECKSUMS_H
