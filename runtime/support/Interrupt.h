//===- Interrupt.h - Ending long work early ---------------------*- C++ -*-===//

#ifndef FP8RT_SUPPORT_INTERRUPT_H
#define FP8RT_SUPPORT_INTERRUPT_H

#include <chrono>
#include <functional>
#include <utility>

namespace fp8::rt {

/// While it lives, its thread's long loops and waits call `check` now and then,
/// which throws to end them. Short work never calls it.
class Interruptible {
public:
  static constexpr std::chrono::milliseconds period{50};

  explicit Interruptible(std::function<void()> check)
      : check(std::move(check)), outer(std::exchange(innermost, this)) {}
  Interruptible(const Interruptible &) = delete;
  ~Interruptible() { innermost = outer; }

private:
  friend void checkInterrupt();
  using Clock = std::chrono::steady_clock;

  static inline thread_local Interruptible *innermost = nullptr;

  std::function<void()> check;
  Clock::time_point due = Clock::now() + period;
  Interruptible *outer;
};

/// Runs the check of this thread's innermost Interruptible, if it is due.
inline void checkInterrupt() {
  Interruptible *scope = Interruptible::innermost;
  if (!scope || Interruptible::Clock::now() < scope->due)
    return;
  scope->due = Interruptible::Clock::now() + Interruptible::period;
  scope->check();
}

} // namespace fp8::rt

#endif // FP8RT_SUPPORT_INTERRUPT_H
