//===- Errors.h - How a command fails ---------------------------*- C++ -*-===//

#ifndef FP8RT_TOOLS_SUPPORT_ERRORS_H
#define FP8RT_TOOLS_SUPPORT_ERRORS_H

#include <fmt/format.h>

#include <cstdio>
#include <stdexcept>

namespace fp8::tools {

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args &&...args) {
  throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

/// Returns the exit status of `body`, or prints why it threw and returns 1.
template <typename Body>
int reportingErrors(const char *speaker, Body body) {
  try {
    int status = body();
    if (std::fflush(stdout) != 0)
      fail("cannot write to standard output");
    return status;
  } catch (const std::bad_alloc &) {
    std::fprintf(stderr, "%s: error: out of memory\n", speaker);
    return 1;
  } catch (const std::exception &error) {
    std::fprintf(stderr, "%s: error: %s\n", speaker, error.what());
    return 1;
  }
}

} // namespace fp8::tools

#endif // FP8RT_TOOLS_SUPPORT_ERRORS_H
