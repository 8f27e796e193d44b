//===- Disk.h - Faults in the calls that change files -----------*- C++ -*-===//
//
// This program defines write(), rename() and the like, and so the runtime calls
// these in place of the C library's.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_TEST_CHECKPOINT_DISK_H
#define FP8RT_TEST_CHECKPOINT_DISK_H

#include <functional>
#include <string>

namespace fp8::rt::test {

/// While one lives, it hears of each such call before that is made. Syncs are
/// then left out, as they change nothing that a process can see.
class Disk {
public:
  /// Returns an errno with which the call is to fail, or 0. A write counts as
  /// "write" at its start and again half way.
  using Listener =
      std::function<int(std::string_view call, const std::string &path)>;

  /// Calls to `listener` take turns.
  explicit Disk(Listener listener);
  Disk(const Disk &) = delete;
  ~Disk();
};

} // namespace fp8::rt::test

#endif // FP8RT_TEST_CHECKPOINT_DISK_H
