//===- Backlog.cpp - Queued work that depends on peers --------------------===//

#include "cuda/Backlog.h"

namespace fp8::rt::cuda {

Backlog::Backlog(const Gpu &gpu, const Streams &streams)
    : gpu(gpu), streams(streams) {
  for (Owned<CUevent> &event : events)
    event = gpu.createEvent();
}

void Backlog::mark(fb::Stream stream) {
  streams.record(events[marked % capacity].get(), stream);
  if (empty())
    lastProgress = Clock::now();
  ++marked;
}

Clock::duration Backlog::update() {
  Gpu::Scope scope(gpu);
  for (; !empty(); ++finished) {
    if (!hasFinished(driver().eventQuery(events[finished % capacity].get())))
      return Clock::now() - lastProgress;
    lastProgress = Clock::now();
  }
  return {};
}

} // namespace fp8::rt::cuda
