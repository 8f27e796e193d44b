//===- Traced.cpp - An executor's steps, timed for the trace --------------===//

#include "executor/Executor.h"

#include "support/Interrupt.h"
#include "trace/Stopwatch.h"
#include "trace/Trace.h"

namespace fp8::rt {
namespace {

/// For a device whose steps have finished when they return.
class HostStopwatch final : public Stopwatch {
public:
  explicit HostStopwatch(size_t marks) { times.reserve(marks); }

  void mark(fb::Stream) override { times.push_back(hostTime()); }

  std::vector<Nanoseconds> run(const std::function<void()> &enqueue,
                               const std::function<void()> &) override {
    enqueue();
    return std::move(times);
  }

private:
  std::vector<Nanoseconds> times;
};

} // namespace

void Executor::runTraced(std::span<const std::vector<BoundStep> *const> calls,
                         std::string_view function, bool isWholeCall) {
  TimedRun run{program, rank, function, isWholeCall};
  for (const std::vector<BoundStep> *steps : calls)
    for (const BoundStep &bound : *steps)
      if (bound.step)
        run.steps.push_back({bound.step, isWholeCall ? bound.step->stream()
                                                     : fb::Stream::Compute});
  size_t marks = 2 * run.steps.size();
  std::unique_ptr<Stopwatch> stopwatch =
      device.accelerator() ? createCudaStopwatch(*device.accelerator(), marks)
                           : std::make_unique<HostStopwatch>(marks);

  auto enqueue = [&] {
    auto timed = run.steps.begin();
    for (const std::vector<BoundStep> *steps : calls)
      for (const BoundStep &bound : *steps) {
        checkInterrupt();
        if (bound.step)
          stopwatch->mark(timed->stream);
        bound.command();
        if (bound.step)
          stopwatch->mark((timed++)->stream);
      }
  };
  run.begin = hostTime();
  std::vector<Nanoseconds> times = stopwatch->run(enqueue, poll);
  run.end = hostTime();

  for (size_t index = 0; index < run.steps.size(); ++index) {
    run.steps[index].begin = times[2 * index];
    run.steps[index].end = times[2 * index + 1];
  }
  Trace::add(run);
}

Command Executor::traced(BoundStep alone, const fb::Call &call) {
  return [this, &call, steps = std::vector{std::move(alone)}] {
    runTraced({{&steps}}, functionOf(call).name()->string_view(),
              /*isWholeCall=*/false);
  };
}

} // namespace fp8::rt
