//===- Scheduler.h - Runs queued work as late as it may ---------*- C++ -*-===//
//
// Each context has a thread that runs its tasks. A task runs only once the
// host waits for it, or for something after it; among those that may run, the
// newest goes first. Collectives also start unasked after a short while, since
// their peers may be waiting.
//
// Callers hold the simulator's mutex.
//
//===----------------------------------------------------------------------===//

#ifndef FP8SIM_GPU_SCHEDULER_H
#define FP8SIM_GPU_SCHEDULER_H

#include "gpu/Context.h"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <utility>

namespace fp8::sim {

struct Work {
  std::string label;
  /// Returns whether it has finished; if not, it is called again later. A
  /// Refusal<CUresult> becomes the context's sticky error.
  std::function<bool(const Execution &)> advance;
  bool collective = false;
};

class Scheduler {
public:
  void start(Context &context);
  /// Drops the work that the context still has queued.
  void stop(Context &context);

  Lane openLane(Context &context);
  void closeLane(Lane lane);

  /// Queues `work` behind `after`, and returns the time of its end.
  Clock submit(Lane lane, Clock after, Work work);

  /// The end of all that the context has queued.
  Clock endOf(const Context &context) const;

  /// Lets the work before `time` run, without waiting for it.
  void demand(const Clock &time);

  /// Waiting, or polling with success, puts `time` before all later work.
  void wait(const Clock &time);
  bool poll(const Clock &time);

  /// Lets other threads on for a moment.
  void pause();

private:
  struct Task {
    Work work;
    /// Its past, with the task itself.
    Clock clock;
    /// What must finish first. That can be more than it may rely on.
    Clock needs;
    std::chrono::steady_clock::time_point submitted;
  };

  struct Queue {
    Context *context = nullptr;
    bool open = false;
    uint64_t issued = 0;
    std::deque<Task> tasks;
  };

  void serve(Context &context);
  std::vector<Lane> runnableLanes(const Context &context);
  bool advance(Lane lane);

  std::deque<Queue> queues;
  Clock demanded, finished, seenByHost;
  std::condition_variable_any changed;
};

Scheduler &scheduler();

} // namespace fp8::sim

#endif // FP8SIM_GPU_SCHEDULER_H
