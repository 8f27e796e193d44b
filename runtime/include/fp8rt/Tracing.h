//===- Tracing.h - The C API of traces, for C++ -----------------*- C++ -*-===//
//
// trace.h documents it.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_TRACING_H
#define FP8RT_TRACING_H

#include "fp8rt/Runtime.h"
#include "fp8rt/trace.h"

namespace fp8rt {

class Trace : public detail::Handle<fp8rt_trace, fp8rt_trace_free> {
public:
  explicit Trace(const SessionOptions &options = {}, uint64_t maxSteps = 0)
      : Handle(fp8rt_trace_start, &options, maxSteps) {}

  /// Returns the steps dropped.
  uint64_t finish(const std::string &path) {
    return detail::call<uint64_t>(fp8rt_trace_finish, get(), path.c_str());
  }
};

} // namespace fp8rt

#endif // FP8RT_TRACING_H
