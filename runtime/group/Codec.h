//===- Codec.h - Makes and reads messages on one device ---------*- C++ -*-===//

#ifndef FP8RT_GROUP_CODEC_H
#define FP8RT_GROUP_CODEC_H

#include "executor/Device.h"
#include "group/Message.h"

namespace fp8::rt {

/// A run of elements in a device's memory.
struct Values {
  std::byte *data;
  fp8rt_dtype dtype;
  size_t count;
};

/// Messages of equal length that combine into one run of values.
struct Terms {
  const std::byte *first;
  fp8rt_dtype wire;
  unsigned count = 1;
  /// The bytes from the start of one to that of the next.
  size_t stride = 0;
  fp8rt_reduction reduction = FP8RT_SUM;
};

/// On a GPU its work is queued on the compute stream. No run is empty.
class Codec {
public:
  virtual ~Codec() = default;

  /// Freeing it waits for queued work.
  virtual Buffer allocate(size_t bytes) = 0;
  virtual void copy(void *to, const void *from, size_t bytes) = 0;

  /// `wire` is narrower than the values, which are floats.
  virtual void narrow(std::byte *message, fp8rt_dtype wire, Values values) = 0;
  /// The terms have the result's type, or are what narrow() made.
  virtual void widen(Values result, Terms terms) = 0;

  /// As Device::synchronize.
  virtual void synchronize(const std::function<void()> &poll) = 0;
};

std::unique_ptr<Codec> createHostCodec();

/// `gpu` comes from openGpu.
std::unique_ptr<Codec> createCudaCodec(const std::shared_ptr<Accelerator> &gpu);

} // namespace fp8::rt

#endif // FP8RT_GROUP_CODEC_H
