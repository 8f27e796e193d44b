//===- Context.h - Says where an error arose --------------------*- C++ -*-===//

#ifndef FP8RT_SUPPORT_CONTEXT_H
#define FP8RT_SUPPORT_CONTEXT_H

#include "support/Error.h"

#include <cerrno>
#include <string>
#include <system_error>

namespace fp8::rt {

/// Runs `body`, and puts "`place`: " before the message of any Error from it.
template <typename Body>
decltype(auto) within(std::string_view place, Body &&body) {
  try {
    return body();
  } catch (const Error &error) {
    throw Error("{}: {}", place, error.what());
  }
}

/// What errno stands for.
inline std::string systemError() {
  return std::generic_category().message(errno);
}

} // namespace fp8::rt

#endif // FP8RT_SUPPORT_CONTEXT_H
