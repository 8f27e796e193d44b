//===- Refusal.h - How the stand-ins say no ---------------------*- C++ -*-===//

#ifndef FP8SIM_SUPPORT_REFUSAL_H
#define FP8SIM_SUPPORT_REFUSAL_H

#include "support/Counters.h"

#include <fmt/core.h>

#include <mutex>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace fp8::sim {

/// Carries the status that an entry point returns, and the reason it prints.
template <typename Status>
struct Refusal : std::runtime_error {
  Refusal(Status status, const std::string &reason)
      : std::runtime_error(reason), status(status) {}
  Status status;
};

template <typename Status, typename... Args>
[[noreturn]] void refuse(Status status, fmt::format_string<Args...> reason,
                         Args &&...args) {
  throw Refusal<Status>(status,
                        fmt::format(reason, std::forward<Args>(args)...));
}

template <typename Status, typename... Args>
void require(bool condition, Status status, fmt::format_string<Args...> reason,
             Args &&...args) {
  if (!condition)
    refuse(status, reason, std::forward<Args>(args)...);
}

/// Prints a refusal to stderr, and counts it.
void report(std::string_view where, std::string_view reason);

/// Guards all simulator state but the contents of device memory. It is let go
/// only to wait, and to run queued work.
std::mutex &simulatorMutex();

/// Runs the body of an entry point, which returns a status or nothing. Failures
/// that are not its own library's become `otherwise`.
template <typename Status, typename Body>
Status entryPoint(const char *name, Status otherwise, Body body) {
  std::lock_guard lock(simulatorMutex());
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return Status{};
    } else {
      return body();
    }
  } catch (const Refusal<Status> &refusal) {
    report(name, refusal.what());
    return refusal.status;
  } catch (const std::exception &error) {
    report(name, error.what());
    return otherwise;
  }
}

} // namespace fp8::sim

#endif // FP8SIM_SUPPORT_REFUSAL_H
