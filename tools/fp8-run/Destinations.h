//===- Destinations.h - The paths that a run will write ---------*- C++ -*-===//

#ifndef FP8RT_TOOLS_FP8_RUN_DESTINATIONS_H
#define FP8RT_TOOLS_FP8_RUN_DESTINATIONS_H

#include "Options.h"

namespace fp8::tools {

/// Throws if what the run writes would replace what it reads or writes, or if
/// --save cannot work.
void checkDestinations(const Options &options);

/// Throws unless this process can write the output and the trace.
void checkWritable(const Options &options);

/// A file is written as a draft and renamed; a device or pipe, directly.
bool getsADraft(const std::string &path);

} // namespace fp8::tools

#endif // FP8RT_TOOLS_FP8_RUN_DESTINATIONS_H
