//===- SavePlan.h - Who writes what -----------------------------*- C++ -*-===//

#ifndef FP8RT_CHECKPOINT_SAVEPLAN_H
#define FP8RT_CHECKPOINT_SAVEPLAN_H

#include "checkpoint/Manifest.h"
#include "checkpoint/Writer.h"

namespace fp8::rt::checkpoint {

/// What a rank tells the others of its shards.
std::string offer(std::span<const Shard> shards);

/// What it tells them next, given every rank's offer(): checksums of those of
/// its shards that have replicas. Only these are worth a pass over their data.
std::string fingerprint(std::span<const std::string> offers,
                        std::span<const Shard> shards);

struct SavePlan {
  /// It has no pieces or files yet.
  Manifest manifest;
  /// They may point into the rank's shards.
  std::vector<Parcel> parcels;
};

/// The share of `rank`, whose shards these are, given every rank's offer() and
/// fingerprint(). Throws Error unless the offers make up whole tensors.
SavePlan planSave(std::span<const std::string> offers,
                  std::span<const std::string> fingerprints, unsigned rank,
                  std::span<const Shard> shards, bool isSerial);

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_SAVEPLAN_H
