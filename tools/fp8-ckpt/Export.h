//===- Export.h - The command that writes a model's folder ------*- C++ -*-===//

#ifndef FP8RT_TOOLS_FP8_CKPT_EXPORT_H
#define FP8RT_TOOLS_FP8_CKPT_EXPORT_H

#include "fp8rt/Checkpoints.h"

namespace fp8::tools {

/// fp8rt_export_options documents them.
struct ExportOptions {
  std::string base, recipe, skip, format, dtype, drop;
  uint64_t maxShardBytes = 0;
};

void exportModel(const fp8rt::Checkpoint &checkpoint, const std::string &path,
                 const ExportOptions &options);

} // namespace fp8::tools

#endif // FP8RT_TOOLS_FP8_CKPT_EXPORT_H
