//===- Trace.h - The record of all that a process runs ----------*- C++ -*-===//

#ifndef FP8RT_TRACE_TRACE_H
#define FP8RT_TRACE_TRACE_H

#include "trace/Timeline.h"

#include <atomic>

namespace fp8::rt {

/// Collects the runs of every executor in the process, from when it is made
/// until finish(). trace.h documents it.
class Trace {
public:
  /// `peers` links the processes that share the file, and is null for one.
  Trace(std::unique_ptr<Communicator> peers, uint64_t maxSteps);
  Trace(const Trace &) = delete;
  ~Trace() { stop(); }

  /// All that an untraced call pays.
  static bool isRecording() { return current.load(std::memory_order_relaxed); }
  /// From any thread.
  static void add(const TimedRun &run);

  /// Returns how many of this process's steps did not fit.
  uint64_t finish(const std::filesystem::path &path);

private:
  /// Returns whether it was recording.
  bool stop();
  ClockReading readClocks() const;
  std::vector<std::string> gather(std::string ours) const;

  static inline std::atomic<Trace *> current = nullptr;

  std::unique_ptr<Communicator> peers;
  Timeline timeline;
  ClockReading started;
  /// The file's time 0, on the clock of rank 0.
  Nanoseconds origin;
};

} // namespace fp8::rt

#endif // FP8RT_TRACE_TRACE_H
