//===- Target.h - Fills one shard from a saved tensor -----------*- C++ -*-===//

#ifndef FP8RT_CHECKPOINT_TARGET_H
#define FP8RT_CHECKPOINT_TARGET_H

#include "checkpoint/Exchange.h"

namespace fp8::rt::checkpoint {

/// Only `data` and finish() change the shard. Errors name the tensor.
class Target {
public:
  /// Throws Error unless the tensor `name` can fill the shard.
  Target(Shard shard, const Manifest &manifest, const std::string &name);
  Target(const Target &) = delete;

  void order(Exchange &factors, Exchange &data);
  /// Once the factors have come, throws Error unless they suit its blocks.
  void checkFactors();
  /// Once the data has come.
  void finish() const;

private:
  void checkCodes() const;
  Array gatherBlocks(size_t factor) const;

  Shard shard;
  const Manifest &manifest;
  const std::string &name;
  const Tensor &saved;
  /// The scales and any zero points, for each cell and for each of our blocks.
  std::vector<Array> cells, blocks;
};

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_TARGET_H
