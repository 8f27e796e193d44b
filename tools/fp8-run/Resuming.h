//===- Resuming.h - Takes over a checkpoint ---------------------*- C++ -*-===//

#ifndef FP8RT_TOOLS_FP8_RUN_RESUMING_H
#define FP8RT_TOOLS_FP8_RUN_RESUMING_H

#include "Options.h"
#include "fp8rt/Runtime.h"

namespace fp8::tools {

/// Restores the session from --resume. If it `trains`, the checkpoint must be
/// of the same model and optimizer.
void resume(const fp8rt::Program &program, fp8rt::Session &session,
            const Options &options, bool trains, bool leads);

/// Refuses to save over a checkpoint that the run starts from, if some of that
/// would be lost.
void checkNothingIsLost(const fp8rt::Program &program, const Options &options);

} // namespace fp8::tools

#endif // FP8RT_TOOLS_FP8_RUN_RESUMING_H
