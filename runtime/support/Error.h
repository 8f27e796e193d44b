//===- Error.h - The runtime's one exception type ---------------*- C++ -*-===//

#ifndef FP8RT_SUPPORT_ERROR_H
#define FP8RT_SUPPORT_ERROR_H

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace fp8::rt {

/// Carries a message fit for a user. The C API turns it into a status.
class Error : public std::runtime_error {
public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args &&...args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

} // namespace fp8::rt

#endif // FP8RT_SUPPORT_ERROR_H
