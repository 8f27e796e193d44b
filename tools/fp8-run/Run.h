//===- Run.h - From files in to files out -----------------------*- C++ -*-===//

#ifndef FP8RT_TOOLS_FP8_RUN_RUN_H
#define FP8RT_TOOLS_FP8_RUN_RUN_H

#include "Training.h"
#include "fp8rt/Tracing.h"

namespace fp8::tools {

/// The work that the command line asks for.
class Job {
public:
  /// Checks the options against the program, before any rank is started.
  Job(const fp8rt::Program &program, const Options &options);

  /// Runs one rank, or without a placement, all of them.
  void run(const std::optional<Placement> &placement) const;

private:
  fp8rt::SessionOptions
  configure(const std::optional<Placement> &placement) const;
  void finishTrace(fp8rt::Trace &trace) const;
  void work(fp8rt::Session &session, std::optional<fp8rt::Trace> &trace,
            const std::optional<Placement> &placement) const;
  void printTraffic(const fp8rt::Session &session, uint32_t rank) const;

  const fp8rt::Program &program;
  const Options &options;
  uint32_t entry;
  std::optional<Training> training;
};

} // namespace fp8::tools

#endif // FP8RT_TOOLS_FP8_RUN_RUN_H
