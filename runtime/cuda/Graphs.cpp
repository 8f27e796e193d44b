//===- Graphs.cpp - Calls replayed as CUDA graphs -------------------------===//

#include "cuda/Graphs.h"

#include <algorithm>

namespace fp8::rt::cuda {

void Graphs::replay(uint64_t key, const std::function<void()> &enqueue) {
  auto found = std::ranges::find(entries, key, &Entry::key);
  if (found == entries.end()) {
    streams.run(enqueue);
    entries.push_front({key, nullptr});
    if (entries.size() > capacity)
      entries.pop_back();
    return;
  }

  entries.splice(entries.begin(), entries, found);
  Gpu::Scope scope(gpu);
  // A failing collective clears `entries`, but then throws past this line.
  if (!found->graph)
    found->graph = instantiate(enqueue);
  check(driver().graphLaunch(found->graph.get(), streams.compute()),
        "launch a CUDA graph");
}

Owned<CUgraphExec> Graphs::instantiate(const std::function<void()> &enqueue) {
  Owned<CUgraph> captured = streams.capture(enqueue);
  CUgraphExec graph = nullptr;
  // Without the flag, collectives would lose their stream's priority.
  check(
      driver().graphInstantiate(&graph, captured.get(),
                                CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY),
      "instantiate a CUDA graph");
  return gpu.own(graph, driver().graphExecDestroy);
}

void Graphs::clear() noexcept {
  streams.abandonCapture();
  entries.clear();
}

} // namespace fp8::rt::cuda
