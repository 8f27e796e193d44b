//===- Traces.cpp - The C API of traces -----------------------------------===//

#include "api/Handles.h"
#include "api/Options.h"
#include "fp8rt/trace.h"
#include "group/Group.h"
#include "trace/Trace.h"

using namespace fp8::rt;

// NOLINTNEXTLINE(readability-identifier-naming): the C API names it.
struct fp8rt_trace {
  Trace trace;
  std::function<bool()> isInterrupted;
};

fp8rt_status fp8rt_trace_start(const fp8rt_session_options *options,
                               uint64_t maxSteps, fp8rt_trace **trace) {
  return guard([&] {
    // Some 300 MB of JSON, which a browser can still open.
    constexpr uint64_t defaultMaxSteps = 1'000'000;
    notNull(trace, "trace");
    SessionOptions given = optionsOf(options);
    Interruptible scope([&] { checkCaller(given.isInterrupted); });
    std::unique_ptr<Communicator> peers;
    if (given.rendezvous)
      peers = Group::connect(*given.rendezvous, given.timeout);
    *trace = new fp8rt_trace{
        Trace(std::move(peers), maxSteps ? maxSteps : defaultMaxSteps),
        given.isInterrupted};
  });
}

fp8rt_status fp8rt_trace_finish(fp8rt_trace *trace, const char *path,
                                uint64_t *droppedSteps) {
  return guard([&] {
    notNull(trace, "trace");
    Interruptible scope([&] { checkCaller(trace->isInterrupted); });
    uint64_t dropped = trace->trace.finish(notNull(path, "path"));
    if (droppedSteps)
      *droppedSteps = dropped;
  });
}

void fp8rt_trace_free(fp8rt_trace *trace) { delete trace; }
