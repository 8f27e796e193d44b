//===- Shard.h - What a rank saves or loads ---------------------*- C++ -*-===//

#ifndef FP8RT_CHECKPOINT_SHARD_H
#define FP8RT_CHECKPOINT_SHARD_H

#include "checkpoint/Grid.h"
#include "executor/Accelerator.h"
#include "program/TensorSet.h"
#include "support/DType.h"

namespace fp8::rt::checkpoint {

/// Elements of a tensor in the memory of the host or of a GPU. Only one thread
/// at a time may use those of a GPU.
struct Array {
  fb::DType dtype;
  Box frame;
  std::byte *data = nullptr;
  std::shared_ptr<Accelerator> gpu;
  /// If there is one, it stands in for `data`, and nothing can be written.
  BoxReader reader;
  /// Holds `data`, if that is our own.
  std::shared_ptr<std::byte[]> storage;

  static Array allocate(fb::DType dtype, const Box &frame);

  size_t bytesOf(const Box &box) const { return box.size() * sizeOf(dtype); }
  /// Where `box` lies, if it is one run of host memory; otherwise null.
  std::byte *find(const Box &box) const;
  /// `box` as host memory: where it lies, or else a copy.
  Array extract(const Box &box) const;
  Array copy(const Box &box) const;
  /// Takes all of `from`, which is on the host and has our type.
  void write(const Array &from) const;

  // For arrays on the host.
  std::span<std::byte> bytes() const { return {data, bytesOf(frame)}; }
  Array as(fb::DType other) const;
};

/// Opens the GPUs that hold a caller's buffers, each once.
class Gpus {
public:
  /// Null for the host.
  std::shared_ptr<Accelerator> open(Location location);

private:
  std::map<unsigned, std::shared_ptr<Accelerator>> opened;
};

/// As fp8rt_quantization.
struct Scaling {
  /// No extent is less than 1.
  Shape block;
  /// The scales, and then any zero points. Their frames have one dimension.
  std::vector<Array> factors;
  Packing packing;
};

/// As fp8rt_shard.
struct Shard {
  std::string name;
  /// Both count values.
  Shape whole;
  Box box;
  /// Its frame counts stored elements, which may hold two values.
  Array array;
  unsigned replica = 0;
  std::optional<Scaling> scaling;
  std::string attributes;
  /// Other names under which a load looks for it.
  std::vector<std::string> aliases;
  /// A program keeps its replicas equal, so a save compares only their starts.
  bool isOfSession = false;

  Box stored() const { return scaling ? scaling->packing.pack(box) : box; }
};

/// Throws Error if the shard contradicts itself.
Shard shardOf(const fp8rt_shard &given, Gpus &gpus);

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_SHARD_H
