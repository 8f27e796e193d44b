//===- Streams.cpp - Where a rank's GPU work is queued --------------------===//

#include "cuda/Streams.h"

namespace fp8::rt::cuda {
namespace {

/// Communication is urgent: a collective that waits for room on this GPU keeps
/// its peers waiting too.
Owned<CUstream> createStream(const Gpu &gpu, fb::Stream role) {
  Gpu::Scope scope(gpu);
  int lowest = 0, highest = 0;
  check(driver().ctxGetStreamPriorityRange(&lowest, &highest),
        "read the stream priorities");
  CUstream stream = nullptr;
  check(driver().streamCreateWithPriority(
            &stream, CU_STREAM_NON_BLOCKING,
            role == fb::Stream::Communication ? highest : lowest),
        "create a CUDA stream");
  return gpu.own(stream, driver().streamDestroy);
}

} // namespace

Streams::Streams(const Gpu &gpu, CUstream callers)
    : gpu(gpu), ownCompute(createStream(gpu, fb::Stream::Compute)),
      communication(createStream(gpu, fb::Stream::Communication)),
      callers(callers), forked(gpu.createEvent()), joined(gpu.createEvent()),
      collectiveDone(gpu.createEvent()), handedOver(gpu.createEvent()) {}

CUstream Streams::operator[](fb::Stream stream) const {
  if (stream == fb::Stream::Communication)
    return communication.get();
  CUstream given = borrowed ? borrowed : callers;
  return given && !inCapture ? given : ownCompute.get();
}

void Streams::borrow(CUstream stream) { handOver(stream); }

void Streams::giveBack() { handOver(nullptr); }

void Streams::handOver(CUstream next) {
  // The stream changes hands even if the driver fails, so that a borrowed one
  // is never used after its call.
  CUstream previous = compute();
  borrowed = next;
  Gpu::Scope scope(gpu);
  check(driver().eventRecord(handedOver.get(), previous),
        "record a CUDA event");
  await(handedOver.get(), fb::Stream::Compute);
}

void Streams::record(CUevent event, fb::Stream stream) const {
  Gpu::Scope scope(gpu);
  check(driver().eventRecord(event, (*this)[stream]), "record a CUDA event");
}

void Streams::await(CUevent event, fb::Stream stream) const {
  Gpu::Scope scope(gpu);
  check(driver().streamWaitEvent((*this)[stream], event, CU_EVENT_WAIT_DEFAULT),
        "wait for a CUDA event");
}

bool Streams::idle() const {
  Gpu::Scope scope(gpu);
  return hasFinished(driver().streamQuery(compute())) &&
         hasFinished(driver().streamQuery(communication.get()));
}

CUresult Streams::join() noexcept {
  collectiveStream.reset();
  CUresult result = driver().eventRecord(joined.get(), communication.get());
  if (result != CUDA_SUCCESS)
    return result;
  return driver().streamWaitEvent(compute(), joined.get(),
                                  CU_EVENT_WAIT_DEFAULT);
}

void Streams::run(const std::function<void()> &enqueue) {
  Gpu::Scope scope(gpu);
  record(forked.get(), fb::Stream::Compute);
  await(forked.get(), fb::Stream::Communication);
  try {
    enqueue();
  } catch (...) {
    join(); // What was queued must not race with the next call.
    throw;
  }
  check(join(), "join the GPU's streams");
}

Owned<CUgraph> Streams::capture(const std::function<void()> &enqueue) {
  Gpu::Scope scope(gpu);
  // A capture may not wait for an event outside it.
  check(join(), "join the GPU's streams");
  // The global mode would forbid the host's other threads to allocate.
  check(driver().streamBeginCapture(ownCompute.get(),
                                    CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
        "begin a CUDA graph");
  inCapture = true;
  try {
    run(enqueue);
  } catch (...) {
    abandonCapture();
    throw;
  }
  inCapture = false;
  CUgraph graph = nullptr;
  check(driver().streamEndCapture(ownCompute.get(), &graph),
        "capture a CUDA graph");
  return gpu.own(graph, driver().graphDestroy);
}

void Streams::abandonCapture() noexcept {
  if (!inCapture)
    return;
  gpu.withoutThrowing([&] {
    // Both calls fail if the capture was invalidated, yet it still ends.
    join();
    CUgraph graph = nullptr;
    if (driver().streamEndCapture(ownCompute.get(), &graph) == CUDA_SUCCESS)
      driver().graphDestroy(graph);
  });
  inCapture = false;
}

void Streams::runCollective(fb::Stream stream,
                            const std::function<void(CUstream)> &enqueue) {
  Gpu::Scope scope(gpu);
  if (collectiveStream && collectiveStream != stream)
    await(collectiveDone.get(), stream);
  enqueue((*this)[stream]);
  record(collectiveDone.get(), stream);
  collectiveStream = stream;
}

} // namespace fp8::rt::cuda
