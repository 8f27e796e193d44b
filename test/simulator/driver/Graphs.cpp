//===- Graphs.cpp - Capture and replay ------------------------------------===//

#include "driver/Entry.h"
#include "support/Handles.h"

using namespace fp8::sim;

namespace {

/// A graph with a lane for each of its branches.
class Executable {
public:
  explicit Executable(Graph captured) : graph(std::move(captured)) {
    for (Lane branch = 0; branch < graph.lanes; ++branch)
      lanes.push_back(scheduler().openLane(context()));
  }
  Executable(const Executable &) = delete;
  ~Executable() {
    for (Lane lane : lanes)
      scheduler().closeLane(lane);
  }

  Context &context() const { return *graph.context; }

  void launch(Stream &stream) {
    // A launch follows the stream, and the previous launch on any stream.
    Clock start = stream.observe();
    start.join(end);
    std::vector<Clock> ends;
    for (const Graph::Node &node : graph.nodes) {
      Clock after = start;
      for (Lane branch = 0; branch < graph.lanes; ++branch)
        if (uint64_t position = node.after[branch])
          after.join(ends[position - 1]);
      ends.push_back(scheduler().submit(lanes[node.lane], after, node.work));
      end.join(ends.back());
    }
    stream.await({.context = context(), .time = end});
  }

private:
  Graph graph;
  std::vector<Lane> lanes;
  Clock end;
};

} // namespace

static auto &graphs =
    *new Handles<CUgraph, Graph, CUDA_ERROR_INVALID_VALUE>("graph");
static auto &executables =
    *new Handles<CUgraphExec, Executable, CUDA_ERROR_INVALID_VALUE>(
        "executable graph");

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return driverCall(
      [&] { streamOf(stream, currentContext()).beginCapture(mode); });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  return driverCall([&] {
    out(graph) = nullptr;
    *graph = graphs.add(std::make_shared<Graph>(
        streamOf(stream, currentContext()).endCapture()));
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  return driverCall([&] {
    out(status) = streamOf(stream, currentContext()).captureStatus();
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  return driverCall([&] { std::swap(out(mode), threadCaptureMode()); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags) {
  return driverCall([&] {
    currentContext();
    require((flags & ~(CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH |
                       CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY)) == 0,
            CUDA_ERROR_INVALID_VALUE, "flags {:#x} are not accepted", flags);
    out(executable) =
        executables.add(std::make_shared<Executable>(graphs[graph]));
    count(Counter::GraphInstantiations);
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream streamHandle) {
  return driverCall([&] {
    Executable &executable = executables[handle];
    require(&executable.context() == &currentContext(),
            CUDA_ERROR_INVALID_CONTEXT, "the graph is of another context");
    Stream &stream = streamIn(streamHandle, executable.context());
    stream.requireNotCapturing("launching a graph");
    executable.launch(stream);
    count(Counter::GraphLaunches);
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return driverCall([&] { graphs.remove(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return driverCall([&] { executables.remove(executable); });
}
