//===- Alarm.h - Tells a process's ranks of a failure -----------*- C++ -*-===//

#ifndef FP8RT_CUDA_ALARM_H
#define FP8RT_CUDA_ALARM_H

#include <memory>
#include <mutex>
#include <optional>
#include <string>

namespace fp8::rt::cuda {

/// Shared by those members of a group that are threads of one process. NCCL
/// does not notice when a peer on the same host aborts, so without this they
/// would wait for the timeout, and never learn the cause.
class Alarm {
public:
  /// The same object for everyone who holds it under this id.
  static std::shared_ptr<Alarm> forGroup(const std::string &id);

  /// The first reason stands.
  void raise(const std::string &reason);
  std::optional<std::string> reason() const;

private:
  mutable std::mutex mutex;
  std::optional<std::string> firstReason;
};

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_ALARM_H
