//===- Options.h - What the command line asks for ---------------*- C++ -*-===//

#ifndef FP8RT_TOOLS_FP8_RUN_OPTIONS_H
#define FP8RT_TOOLS_FP8_RUN_OPTIONS_H

#include <cstdint>
#include <optional>
#include <string>

namespace fp8::tools {

struct Options {
  std::string program, weights, inputs, output, entry, trace;
  std::optional<std::string> rendezvous, save, resume;
  /// For these three, 0 leaves the choice to the runtime or the benchmark.
  uint32_t threads = 0, iterations = 0;
  double timeout = 0;
  std::optional<uint32_t> repeat, steps;
  std::optional<double> lr, weightDecay, momentum;
  bool bench = false, checkFinite = false, inspect = false, processes = false,
       stats = false;
};

/// The place of a process that runs one rank.
struct Placement {
  uint32_t rank, size, localRank;
  std::string folder;
  /// Whether we started all ranks ourselves, on this machine.
  bool isOurs = false;
};

} // namespace fp8::tools

#endif // FP8RT_TOOLS_FP8_RUN_OPTIONS_H
