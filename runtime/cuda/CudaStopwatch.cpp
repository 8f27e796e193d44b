//===- CudaStopwatch.cpp - Times steps with CUDA events -------------------===//

#include "cuda/Context.h"
#include "trace/Stopwatch.h"

#include <cmath>

namespace fp8::rt::cuda {
namespace {

class CudaStopwatch final : public Stopwatch {
public:
  CudaStopwatch(Context &context, size_t marks)
      : context(context), events(marks) {
    for (Owned<CUevent> &event : events)
      event = context.gpu.createEvent(CU_EVENT_DEFAULT);
  }

  void mark(fb::Stream stream) override {
    context.streams.record(events.at(marked++).get(), stream);
  }

  std::vector<Nanoseconds> run(const std::function<void()> &enqueue,
                               const std::function<void()> &poll) override {
    // Not as a graph, in which an event orders work and takes no time stamp.
    context.streams.run(enqueue);
    context.watchCall();
    context.synchronize(poll);

    // An idle GPU reaches an event at once, which ties its clock to the host's.
    Owned<CUevent> anchor = context.gpu.createEvent(CU_EVENT_DEFAULT);
    Gpu::Scope scope(context.gpu);
    context.streams.record(anchor.get(), fb::Stream::Compute);
    pollUntil([&] { return hasFinished(driver().eventQuery(anchor.get())); });
    Nanoseconds anchored = hostTime();

    std::vector<Nanoseconds> times(marked);
    for (size_t index = 0; index < marked; ++index) {
      float milliseconds = 0;
      check(driver().eventElapsedTime(&milliseconds, events[index].get(),
                                      anchor.get()),
            "read the time of a CUDA event");
      times[index] = anchored - std::llround(milliseconds * 1e6);
    }
    return times;
  }

private:
  Context &context;
  std::vector<Owned<CUevent>> events;
  size_t marked = 0;
};

} // namespace
} // namespace fp8::rt::cuda

std::unique_ptr<fp8::rt::Stopwatch>
fp8::rt::createCudaStopwatch(Accelerator &gpu, size_t marks) {
  return std::make_unique<cuda::CudaStopwatch>(
      static_cast<cuda::Context &>(gpu), marks);
}
