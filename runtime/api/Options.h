//===- Options.h - The C API's options, checked -----------------*- C++ -*-===//

#ifndef FP8RT_API_OPTIONS_H
#define FP8RT_API_OPTIONS_H

#include "fp8rt/fp8rt.h"
#include "session/Family.h"

namespace fp8::rt {

/// Null stands for the defaults.
SessionOptions optionsOf(const fp8rt_session_options *callers);

/// 0 stands for the default.
Timeout timeoutOf(double seconds);

} // namespace fp8::rt

#endif // FP8RT_API_OPTIONS_H
