//===- Fiber.h - A stack that can be left and resumed -----------*- C++ -*-===//

#ifndef FP8SIM_KERNEL_FIBER_H
#define FP8SIM_KERNEL_FIBER_H

#include "gpu/Memory.h"

namespace fp8::sim {

/// swapcontext would do, but for the system call in each of its switches.
class Fiber {
public:
  Fiber();

  /// Forgets what was running. `entry` must not return.
  void reset(void (*entry)());

  /// Runs the fiber until it suspends itself.
  void resume();
  void suspend();

  bool holds(uint64_t address) const;

private:
  Pages stack;
  uint8_t *top;
  void *own = nullptr, *resumer = nullptr;
};

} // namespace fp8::sim

#endif // FP8SIM_KERNEL_FIBER_H
