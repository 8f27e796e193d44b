//===- Accelerator.h - A device apart from the host -------------*- C++ -*-===//

#ifndef FP8RT_EXECUTOR_ACCELERATOR_H
#define FP8RT_EXECUTOR_ACCELERATOR_H

#include <cstddef>

namespace fp8::rt {

/// Rows of bytes in the memory of a GPU.
struct GpuRows {
  const void *data;
  unsigned gpu;
  /// From the start of one row to that of the next.
  size_t pitch;
};

/// A rank's GPU with its streams, which the devices of several programs share.
class Accelerator {
public:
  virtual ~Accelerator() = default;

  virtual unsigned ordinal() const = 0;

  /// Queues a copy on the compute stream. One end may be on another GPU.
  virtual void copy(GpuRows to, GpuRows from, size_t width, size_t rows) = 0;

  /// As those of Device.
  virtual void upload(void *to, const void *from, size_t bytes) = 0;
  virtual void download(void *to, const void *from, size_t bytes) = 0;

  /// Makes the caller's CUstream the compute stream until returnStream(). Work
  /// on it follows all that came before, and precedes all that comes after.
  virtual void borrowStream(void *stream) = 0;
  virtual void returnStream() = 0;

  /// Waits for queued work, ahead of a clean-up that goes on whatever failed.
  virtual void drainQuietly() noexcept = 0;
};

} // namespace fp8::rt

#endif // FP8RT_EXECUTOR_ACCELERATOR_H
