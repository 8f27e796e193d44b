//===- Reader.h - Checks boxes, and then reads them -------------*- C++ -*-===//

#ifndef FP8RT_CHECKPOINT_READER_H
#define FP8RT_CHECKPOINT_READER_H

#include "checkpoint/Checkpoint.h"

namespace fp8::rt::checkpoint {

/// Boxes count stored elements. Files do not stay resident.
class Reader {
public:
  explicit Reader(const Checkpoint &checkpoint) : checkpoint(checkpoint) {}

  /// Notes the blocks that hold `box`.
  void expect(const std::string &tensor, const Box &box);
  /// Throws Error unless all those match their checksums. Returns their bytes.
  uint64_t check() const;

  /// Fills `box`, which has been checked, of the host memory at `to`. Threads
  /// may call it at once.
  void read(const std::string &tensor, const Box &box, std::byte *to,
            const Box &frame) const;

  const Checkpoint &checkpoint;

private:
  struct Needed {
    const std::string *tensor;
    const Piece *piece;
    Checkpoint::Stored stored;
    /// Runs of blocks, which may overlap.
    std::vector<std::pair<size_t, size_t>> runs;
  };

  static void checkBlocks(const Needed &needed, size_t begin, size_t end);

  /// By address, which is the order within each file.
  std::map<const std::byte *, Needed> needs;
};

/// All three steps, for one box.
void checkAndRead(const Checkpoint &checkpoint, const std::string &tensor,
                  const Box &box, std::byte *to, const Box &frame);

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_READER_H
