//===- Device.h - Where a rank's memory and arithmetic live -----*- C++ -*-===//

#ifndef FP8RT_EXECUTOR_DEVICE_H
#define FP8RT_EXECUTOR_DEVICE_H

#include "executor/Accelerator.h"
#include "program_generated.h"

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

namespace fp8::rt {

/// Device memory, 256-byte aligned. It may outlive its device.
using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte *)>>;

/// The addresses of a matmul's slices; null where the step has none.
struct MatmulArgs {
  const void *lhs, *lhsScales;
  const void *rhs, *rhsScales;
  const void *bias;
  void *result;
  const void *rhsZeroPoints = nullptr;
};

/// A matmul whose algorithm and workspace are settled.
class MatmulPlan {
public:
  virtual ~MatmulPlan() = default;
  virtual void run(const MatmulArgs &args) = 0;
};

/// The addresses of an attention's slices; null where the step has none.
struct AttentionArgs {
  const void *query, *key, *value;
  const void *position, *mask;
  void *result;
  void *logSums = nullptr;
  /// For an AttentionGradient step, which only reads the two above.
  const void *resultGradient = nullptr;
  void *queryGradient = nullptr, *keyGradient = nullptr;
  void *valueGradient = nullptr;
};

/// An attention, or its gradient, whose tiling and workspace are settled.
class AttentionPlan {
public:
  virtual ~AttentionPlan() = default;
  virtual void run(const AttentionArgs &args) = 0;
};

/// A point in one stream that another can wait for.
class Event {
public:
  virtual ~Event() = default;
  virtual void record(fb::Stream stream) = 0;
  virtual void await(fb::Stream stream) = 0;
};

/// One rank's device, made for one program, whose kernels it loads. One thread
/// uses it at a time, but not always the same. Failures throw Error.
class Device {
public:
  virtual ~Device() = default;

  /// Null if the device's memory is the host's.
  virtual Accelerator *accelerator() const { return nullptr; }

  // At load.
  virtual Buffer allocate(size_t bytes) = 0;
  virtual std::unique_ptr<MatmulPlan> plan(const fb::Matmul &matmul) = 0;
  virtual std::unique_ptr<AttentionPlan> plan(const fb::Attention &step) = 0;
  virtual std::unique_ptr<AttentionPlan>
  plan(const fb::AttentionGradient &step) = 0;
  virtual std::unique_ptr<Event> createEvent() = 0;

  // Between calls. Both are ordered after earlier work, and have finished with
  // the host's memory when they return.
  virtual void upload(void *to, const void *from, size_t bytes) = 0;
  virtual void download(void *to, const void *from, size_t bytes) = 0;

  /// A hint that the next call will write all of this memory of the caller's.
  virtual void expectToFill(std::span<std::byte>) {}

  // Steps, queued on the compute stream. They allocate nothing.
  virtual void launch(unsigned kernel, std::span<void *const> args) = 0;
  virtual void pack(const fb::PackMatrix &pack, const void *from, void *to) = 0;
  virtual void copy(void *to, const void *from, size_t bytes) = 0;

  /// Queues the steps that `enqueue` issues. Calls with equal keys issue equal
  /// steps on equal addresses, so a device may record them and replay that.
  virtual void replay(uint64_t key, const std::function<void()> &enqueue) = 0;

  /// Returns once all queued work is done. Meanwhile it calls `poll`, which
  /// throws if the work cannot finish.
  virtual void synchronize(const std::function<void()> &poll) = 0;
};

} // namespace fp8::rt

#endif // FP8RT_EXECUTOR_DEVICE_H
