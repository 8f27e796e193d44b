//===- Stream.h - Streams, events and their capture into graphs -*- C++ -*-===//

#ifndef FP8SIM_GPU_STREAM_H
#define FP8SIM_GPU_STREAM_H

#include "gpu/Scheduler.h"

#include <optional>
#include <thread>

namespace fp8::sim {

/// Captured work. Its clocks count in lanes of its own, one for each stream
/// that took part, and their ticks are positions in `nodes`, from 1.
struct Graph {
  struct Node {
    Lane lane;
    Clock after;
    Work work;
  };
  Context *context;
  Lane lanes = 0;
  std::vector<Node> nodes;
};

struct Capture {
  Graph graph;
  CUstreamCaptureMode mode;
  std::thread::id thread;
  /// By lane. The first began the capture.
  std::vector<Stream *> streams;
  bool invalidated = false;
};

struct Event {
  using Stamp = std::chrono::steady_clock::time_point;

  Context &context;
  bool isTimed = false;
  Clock time;
  bool recorded = false;
  /// Written when a stream reaches the latest record of a timed event.
  std::shared_ptr<Stamp> stamp;
  /// Set if `time` is a point in a capture. It expires with the capture.
  std::optional<std::weak_ptr<Capture>> capture;

  /// The time, for a host that wants to wait for it.
  const Clock &observe() const;
};

class Stream {
public:
  enum class Kind { Legacy, Blocking, NonBlocking };

  Stream(Context &context, Kind kind);
  Stream(const Stream &) = delete;
  ~Stream();

  void enqueue(Work work);
  void record(Event &event);
  void await(const Event &event);

  /// The end of the queued work, for a host that wants to wait for it.
  Clock observe();

  void beginCapture(CUstreamCaptureMode mode);
  Graph endCapture();
  CUstreamCaptureStatus captureStatus() const;

  /// Refuses `what`, and spoils the capture, if there is one.
  void requireNotCapturing(std::string_view what);

  Context &context;

private:
  /// Applies the implicit order between the legacy and the blocking streams.
  void followImplicitOrder();
  void join(std::shared_ptr<Capture> other);

  Kind kind;
  Lane lane;
  Clock clock;
  std::shared_ptr<Capture> capture;
  Lane captureLane = 0;
  Clock captureClock;
};

CUstream createStream(Context &context, Stream::Kind kind);
void destroyStream(CUstream handle);

/// Null means the legacy stream of `context`.
Stream &streamOf(CUstream handle, Context &context);

/// As streamOf, but the stream must belong to `context`.
Stream &streamIn(CUstream handle, Context &context);

/// The mode that decides which captures restrict the calling thread.
CUstreamCaptureMode &threadCaptureMode();

/// Refuses a call that a graph could not replay, such as an allocation, and
/// spoils the captures that forbid it.
void requireNoCaptureForbids();

} // namespace fp8::sim

#endif // FP8SIM_GPU_STREAM_H
