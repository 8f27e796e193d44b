//===- Counters.cpp - What the process has asked of the GPUs --------------===//

#include "support/Counters.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <string_view>

static constexpr auto names = std::to_array<std::string_view>(
    {"allocations", "frees", "synchronizations", "kernel_launches", "matmuls",
     "collectives", "graph_instantiations", "graph_launches", "refusals"});

static std::array<std::atomic<int64_t>, names.size()> values;

void fp8::sim::count(Counter counter) {
  ++values[static_cast<size_t>(counter)];
}

int64_t fp8simCounter(const char *name) {
  const auto *found = std::ranges::find(names, name);
  return found == names.end() ? -1 : values[found - names.begin()].load();
}
