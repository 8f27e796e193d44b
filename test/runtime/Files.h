//===- Files.h - Files as other programs write them -------------*- C++ -*-===//

#ifndef FP8RT_TEST_RUNTIME_FILES_H
#define FP8RT_TEST_RUNTIME_FILES_H

#include "Support.h"

#include <cstring>

namespace fp8::rt::test {

inline std::string safetensorsOf(std::string_view header,
                                 std::string_view data = "") {
  uint64_t size = header.size();
  return std::string(reinterpret_cast<const char *>(&size), sizeof size)
      .append(header)
      .append(data);
}

/// A safetensors file with that much more white space before its header.
inline std::string withDataShifted(std::string_view file, size_t shift) {
  uint64_t size = 0;
  std::memcpy(&size, file.data(), sizeof size);
  file.remove_prefix(sizeof size);
  return safetensorsOf(std::string(shift, ' ').append(file.substr(0, size)),
                       file.substr(size));
}

} // namespace fp8::rt::test

#endif // FP8RT_TEST_RUNTIME_FILES_H
