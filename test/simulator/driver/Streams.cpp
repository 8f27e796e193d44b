//===- Streams.cpp - The driver's streams and events ----------------------===//

#include "driver/Entry.h"
#include "support/Handles.h"

using namespace fp8::sim;

static auto &events =
    *new Handles<CUevent, Event, CUDA_ERROR_INVALID_HANDLE>("event");

static Stream &streamOf(CUstream handle) {
  return streamOf(handle, currentContext());
}

static CUresult query(Context &context, const Clock &time) {
  requireNoCaptureForbids();
  bool finished = scheduler().poll(time);
  context.requireUsable();
  return finished ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  return driverCall([&] {
    require(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE,
            "{:#x} are not stream flags", flags);
    out(stream) = createStream(currentContext(), flags == CU_STREAM_NON_BLOCKING
                                                     ? Stream::Kind::NonBlocking
                                                     : Stream::Kind::Blocking);
  });
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int) {
  return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy(CUstream stream) {
  return driverCall([&] { destroyStream(stream); });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
  return driverCall(
      [&] { out(context) = handleOf(&streamOf(stream).context); });
}

CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext *context,
                           CUgreenCtx *green) {
  if (green)
    *green = nullptr;
  return cuStreamGetCtx(stream, context);
}

CUresult cuStreamQuery(CUstream handle) {
  return driverCall([&] {
    Stream &stream = streamOf(handle);
    return query(stream.context, stream.observe());
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return driverCall([&] {
    Stream &stream = streamOf(handle);
    Clock end = stream.observe();
    requireNoCaptureForbids();
    synchronize(stream.context, end);
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return driverCall([&] {
    require(flags == CU_EVENT_WAIT_DEFAULT, CUDA_ERROR_NOT_SUPPORTED,
            "external events are not simulated");
    streamOf(stream).await(events[event]);
  });
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  return driverCall([&] {
    require(flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING),
            CUDA_ERROR_NOT_SUPPORTED, "event flags {:#x} are not simulated",
            flags);
    out(event) = events.add(std::make_shared<Event>(
        currentContext(), !(flags & CU_EVENT_DISABLE_TIMING)));
  });
}

CUresult cuEventDestroy(CUevent event) {
  return driverCall([&] { events.remove(event); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return driverCall([&] { streamOf(stream).record(events[event]); });
}

CUresult cuEventQuery(CUevent handle) {
  return driverCall([&] {
    Event event = events[handle];
    return query(event.context, event.observe());
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return driverCall([&] {
    Event event = events[handle];
    const Clock &time = event.observe();
    requireNoCaptureForbids();
    synchronize(event.context, time);
  });
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  return driverCall([&] {
    Event first = events[start], last = events[end];
    require(&first.context == &last.context, CUDA_ERROR_INVALID_HANDLE,
            "the events belong to different contexts");
    for (const Event *event : {&first, &last}) {
      require(event->isTimed, CUDA_ERROR_INVALID_HANDLE,
              "an event was created with CU_EVENT_DISABLE_TIMING");
      require(event->recorded, CUDA_ERROR_INVALID_HANDLE,
              "an event has not been recorded");
    }
    Clock both = first.observe();
    both.join(last.observe());
    CUresult result = query(first.context, both);
    if (result == CUDA_SUCCESS)
      out(milliseconds) =
          std::chrono::duration<float, std::milli>(*last.stamp - *first.stamp)
              .count();
    return result;
  });
}
