//===- Inspect.h - Describes a program --------------------------*- C++ -*-===//

#ifndef FP8RT_TOOLS_FP8_RUN_INSPECT_H
#define FP8RT_TOOLS_FP8_RUN_INSPECT_H

#include "fp8rt/Runtime.h"

namespace fp8::tools {

void inspect(const fp8rt::Program &program);

} // namespace fp8::tools

#endif // FP8RT_TOOLS_FP8_RUN_INSPECT_H
