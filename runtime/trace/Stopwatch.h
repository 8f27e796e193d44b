//===- Stopwatch.h - When a device reaches points in its work ---*- C++ -*-===//

#ifndef FP8RT_TRACE_STOPWATCH_H
#define FP8RT_TRACE_STOPWATCH_H

#include "executor/Device.h"
#include "trace/Clocks.h"

#include <vector>

namespace fp8::rt {

/// Times one call on one device.
class Stopwatch {
public:
  virtual ~Stopwatch() = default;

  /// Notes when the work that is now on `stream` ends.
  virtual void mark(fb::Stream stream) = 0;

  /// Runs the steps that `enqueue` issues, and waits for them as
  /// Device::synchronize does. Returns each mark's time on the host's clock.
  virtual std::vector<Nanoseconds> run(const std::function<void()> &enqueue,
                                       const std::function<void()> &poll) = 0;
};

/// `gpu` comes from openGpu. All events are made now, so that the time that
/// takes falls outside the call.
std::unique_ptr<Stopwatch> createCudaStopwatch(Accelerator &gpu, size_t marks);

} // namespace fp8::rt

#endif // FP8RT_TRACE_STOPWATCH_H
