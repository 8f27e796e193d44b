//===- Stream.cpp - Streams, events and their capture into graphs ---------===//

#include "gpu/Stream.h"

#include "support/Handles.h"

namespace fp8::sim {

static auto &streams =
    *new Handles<CUstream, Stream, CUDA_ERROR_INVALID_HANDLE>("stream");
static auto &captures = *new std::vector<Capture *>;

[[noreturn]] static void spoil(Capture &capture, CUresult status,
                               std::string_view reason) {
  capture.invalidated = true;
  refuse(status, "{}", reason);
}

static void requireValid(const Capture &capture) {
  require(!capture.invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
          "an earlier error invalidated the capture");
}

const Clock &Event::observe() const {
  if (capture) {
    if (std::shared_ptr<Capture> active = capture->lock())
      active->invalidated = true;
    refuse(CUDA_ERROR_CAPTURED_EVENT,
           "the event was last recorded during a capture");
  }
  return time;
}

Stream::Stream(Context &context, Kind kind)
    : context(context), kind(kind), lane(scheduler().openLane(context)) {
  context.streams.push_back(this);
}

Stream::~Stream() {
  std::erase(context.streams, this);
  scheduler().closeLane(lane);
}

void Stream::followImplicitOrder() {
  if (kind == Kind::Blocking)
    clock.join(context.legacyStream->clock);
  if (kind != Kind::Legacy)
    return;
  for (Stream *other : context.streams) {
    if (other->kind != Kind::Blocking)
      continue;
    if (other->capture)
      spoil(*other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
            "the legacy stream would depend on a blocking stream in capture");
    clock.join(other->clock);
  }
}

void Stream::enqueue(Work work) {
  if (capture) {
    requireValid(*capture);
    capture->graph.nodes.push_back(
        {captureLane, captureClock, std::move(work)});
    captureClock.advance(captureLane, capture->graph.nodes.size());
    return;
  }
  followImplicitOrder();
  clock = scheduler().submit(lane, clock, std::move(work));
}

void Stream::record(Event &event) {
  require(&event.context == &context, CUDA_ERROR_INVALID_HANDLE,
          "the event and the stream belong to different contexts");
  event.recorded = true;
  if (capture) {
    requireValid(*capture);
    event.time = captureClock;
    event.capture = capture;
    return;
  }
  if (event.isTimed) {
    event.stamp = std::make_shared<Event::Stamp>();
    enqueue({"a time stamp", [stamp = event.stamp](const Execution &) {
               *stamp = std::chrono::steady_clock::now();
               return true;
             }});
  }
  followImplicitOrder();
  event.time = clock;
  event.capture.reset();
}

void Stream::await(const Event &event) {
  if (!event.capture) {
    if (!capture)
      clock.join(event.time);
    else if (event.recorded)
      spoil(*capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
            "a stream in capture waits for an event from outside the capture");
    return;
  }
  std::shared_ptr<Capture> source = event.capture->lock();
  require(source != nullptr, CUDA_ERROR_INVALID_VALUE,
          "the event was last recorded in a capture that has ended");
  requireValid(*source);
  if (kind == Kind::Legacy)
    spoil(*source, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
          "the legacy stream cannot join a capture");
  if (!capture)
    join(source);
  if (capture != source)
    spoil(*capture, CUDA_ERROR_STREAM_CAPTURE_MERGE,
          "the wait would merge two captures");
  captureClock.join(event.time);
}

Clock Stream::observe() {
  requireNotCapturing("waiting for a stream");
  followImplicitOrder();
  return clock;
}

void Stream::join(std::shared_ptr<Capture> other) {
  capture = std::move(other);
  captureLane = capture->graph.lanes++;
  captureClock = {};
  capture->streams.push_back(this);
}

void Stream::beginCapture(CUstreamCaptureMode mode) {
  require(kind != Kind::Legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
          "the legacy stream cannot be captured");
  require(!capture, CUDA_ERROR_ILLEGAL_STATE,
          "the stream is already in capture");
  join(std::make_shared<Capture>(
      Capture{{&context}, mode, std::this_thread::get_id()}));
  captures.push_back(capture.get());
}

Graph Stream::endCapture() {
  require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE,
          "the stream is not in capture");
  if (captureLane != 0)
    spoil(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
          "the capture began on another stream");
  require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
              capture->thread == std::this_thread::get_id(),
          CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
          "the capture began on another thread");

  std::shared_ptr<Capture> ended = capture;
  std::erase(captures, ended.get());
  bool joined = true;
  for (Stream *stream : ended->streams) {
    joined &= captureClock.covers(stream->captureClock);
    stream->capture = nullptr;
  }
  requireValid(*ended);
  require(joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
          "a forked stream has work that the first stream did not wait for");
  return std::move(ended->graph);
}

CUstreamCaptureStatus Stream::captureStatus() const {
  if (!capture)
    return CU_STREAM_CAPTURE_STATUS_NONE;
  return capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                              : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

void Stream::requireNotCapturing(std::string_view what) {
  if (capture)
    spoil(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
          fmt::format("{} is not permitted during capture", what));
}

CUstream createStream(Context &context, Stream::Kind kind) {
  return streams.add(std::make_shared<Stream>(context, kind));
}

void destroyStream(CUstream handle) {
  streams[handle].requireNotCapturing("destroying a stream");
  streams.remove(handle);
}

Stream &streamOf(CUstream handle, Context &context) {
  require(handle != CU_STREAM_PER_THREAD, CUDA_ERROR_NOT_SUPPORTED,
          "the per-thread stream is not simulated");
  context.requireUsable();
  Stream &stream = !handle || handle == CU_STREAM_LEGACY ? *context.legacyStream
                                                         : streams[handle];
  stream.context.requireUsable();
  return stream;
}

Stream &streamIn(CUstream handle, Context &context) {
  Stream &stream = streamOf(handle, context);
  require(&stream.context == &context, CUDA_ERROR_INVALID_HANDLE,
          "the stream belongs to GPU {}, and the work to GPU {}",
          stream.context.gpu, context.gpu);
  return stream;
}

CUstreamCaptureMode &threadCaptureMode() {
  thread_local CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  return mode;
}

void requireNoCaptureForbids() {
  if (threadCaptureMode() == CU_STREAM_CAPTURE_MODE_RELAXED)
    return;
  for (Capture *capture : captures) {
    bool own = capture->thread == std::this_thread::get_id();
    if (own ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
            : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                  threadCaptureMode() == CU_STREAM_CAPTURE_MODE_GLOBAL)
      spoil(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            own ? "not permitted during capture"
                : "not permitted during another thread's global capture");
  }
}

} // namespace fp8::sim
