//===- Reason.h - What peers are told of a failure --------------*- C++ -*-===//

#ifndef FP8RT_COMM_REASON_H
#define FP8RT_COMM_REASON_H

#include <new>

namespace fp8::rt {

inline const char *reasonOf(const std::exception &error) {
  return dynamic_cast<const std::bad_alloc *>(&error) ? "out of memory"
                                                      : error.what();
}

} // namespace fp8::rt

#endif // FP8RT_COMM_REASON_H
