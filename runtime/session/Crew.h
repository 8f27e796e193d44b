//===- Crew.h - One lasting thread for each rank ----------------*- C++ -*-===//

#ifndef FP8RT_SESSION_CREW_H
#define FP8RT_SESSION_CREW_H

#include "support/Notifier.h"

#include <atomic>
#include <functional>
#include <vector>

namespace fp8::rt {

/// Runs a job for each member at once: the first on the caller's thread, and
/// the others on threads that last, as do the OpenMP teams that they start.
class Crew {
public:
  /// It must not throw.
  using Job = std::function<void(unsigned member)>;

  explicit Crew(unsigned size);
  ~Crew() { dismiss(); }

  /// Returns when all have finished.
  void run(const Job &job);

private:
  void serve(unsigned member);
  void dismiss();

  /// Null tells the threads to end.
  const Job *job = nullptr;
  std::atomic<uint64_t> round = 0;
  std::atomic<size_t> busy = 0;
  Notifier started, finished;
  std::vector<std::thread> threads;
};

} // namespace fp8::rt

#endif // FP8RT_SESSION_CREW_H
