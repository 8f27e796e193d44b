//===- Inspect.h - Describes a checkpoint -----------------------*- C++ -*-===//

#ifndef FP8RT_TOOLS_FP8_CKPT_INSPECT_H
#define FP8RT_TOOLS_FP8_CKPT_INSPECT_H

#include "fp8rt/Checkpoints.h"

namespace fp8::tools {

void inspect(const fp8rt::Checkpoint &checkpoint);

} // namespace fp8::tools

#endif // FP8RT_TOOLS_FP8_CKPT_INSPECT_H
