//===- Signals.h - Requests to stop -----------------------------*- C++ -*-===//
//
// SIGINT, SIGTERM and SIGHUP end the process on the spot, except while it has
// files that it must remove first.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_TOOLS_FP8_RUN_SIGNALS_H
#define FP8RT_TOOLS_FP8_RUN_SIGNALS_H

#include <vector>

namespace fp8::tools {

/// Those of the three that are not ignored, as SIGHUP is under nohup.
std::vector<int> stopSignals();

/// While it lives, such a signal only interrupts the runtime, which cleans up.
/// The signal then takes effect in the destructor, or after `mostSeconds` if
/// that is not 0.
class DeferredStop {
public:
  explicit DeferredStop(unsigned mostSeconds = 0);
  DeferredStop(const DeferredStop &) = delete;
  ~DeferredStop();

  /// The session option `interrupted`.
  static int isPending(void *);

private:
  std::vector<int> signals = stopSignals();
};

} // namespace fp8::tools

#endif // FP8RT_TOOLS_FP8_RUN_SIGNALS_H
