//===- Launch.h - Ranks as processes ----------------------------*- C++ -*-===//

#ifndef FP8RT_TOOLS_FP8_RUN_LAUNCH_H
#define FP8RT_TOOLS_FP8_RUN_LAUNCH_H

#include "Options.h"
#include "support/Errors.h"

#include <functional>

namespace fp8::tools {

/// Reads this process's place from the variables of torchrun, mpirun or srun.
Placement placementFromLauncher(const std::string &folder);

/// Runs `body` in one child process for each rank, and returns an exit status.
/// No child outlives the call, or this process.
int launchProcesses(uint32_t ranks,
                    const std::function<void(const Placement &)> &body);

} // namespace fp8::tools

#endif // FP8RT_TOOLS_FP8_RUN_LAUNCH_H
