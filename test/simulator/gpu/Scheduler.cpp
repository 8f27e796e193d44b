//===- Scheduler.cpp - Runs queued work as late as it may -----------------===//

#include "gpu/Scheduler.h"

#include "support/Refusal.h"

#include <thread>

using namespace std::chrono_literals;

namespace fp8::sim {

static constexpr auto collectiveDelay = 20ms;
static constexpr auto pollInterval = 500us;

static auto now() { return std::chrono::steady_clock::now(); }

Scheduler &scheduler() {
  // Never destroyed: the GPUs' threads may still run while the process exits.
  static auto &instance = *new Scheduler;
  return instance;
}

void Scheduler::start(Context &context) {
  std::thread([this, &context] { serve(context); }).detach();
}

void Scheduler::stop(Context &context) {
  changed.notify_all();
  wait(endOf(context));
}

Lane Scheduler::openLane(Context &context) {
  // Reuse keeps clocks short. It adds no order once the host has seen the end.
  Lane lane = 0;
  while (lane < queues.size() &&
         (queues[lane].open || seenByHost[lane] < queues[lane].issued))
    ++lane;
  Queue &queue = lane < queues.size() ? queues[lane] : queues.emplace_back();
  queue.context = &context;
  queue.open = true;
  return lane;
}

void Scheduler::closeLane(Lane lane) { queues[lane].open = false; }

Clock Scheduler::submit(Lane lane, Clock after, Work work) {
  Queue &queue = queues[lane];
  after.join(seenByHost);
  Task task{std::move(work), after, after, now()};
  task.clock.advance(lane, ++queue.issued);
  if (task.work.collective) {
    task.needs.join(std::exchange(queue.context->collectives, task.clock));
    changed.notify_all();
  }
  return queue.tasks.emplace_back(std::move(task)).clock;
}

Clock Scheduler::endOf(const Context &context) const {
  Clock end;
  for (Lane lane = 0; lane < queues.size(); ++lane)
    if (queues[lane].context == &context)
      end.advance(lane, queues[lane].issued);
  return end;
}

void Scheduler::demand(const Clock &time) {
  if (demanded.covers(time))
    return;
  demanded.join(time);
  changed.notify_all();
}

void Scheduler::wait(const Clock &time) {
  demand(time);
  changed.wait(simulatorMutex(), [&] { return finished.covers(time); });
  seenByHost.join(time);
}

bool Scheduler::poll(const Clock &time) {
  if (finished.covers(time)) {
    seenByHost.join(time);
    return true;
  }
  demand(time);
  changed.wait_for(simulatorMutex(), pollInterval,
                   [&] { return finished.covers(time); });
  return false;
}

void Scheduler::pause() { changed.wait_for(simulatorMutex(), pollInterval); }

std::vector<Lane> Scheduler::runnableLanes(const Context &context) {
  auto isWanted = [&](Lane lane) {
    return queues[lane].context == &context && finished[lane] < demanded[lane];
  };
  std::vector<Lane> lanes;
  for (Lane lane = 0; lane < queues.size(); ++lane) {
    if (!isWanted(lane))
      continue;
    const Clock &needs = queues[lane].tasks.front().needs;
    demand(needs);
    if (finished.covers(needs))
      lanes.push_back(lane);
  }
  std::ranges::sort(lanes, std::greater(), [&](Lane lane) {
    return queues[lane].tasks.front().submitted;
  });
  return lanes;
}

bool Scheduler::advance(Lane lane) {
  Context &context = *queues[lane].context;
  const Task &task = queues[lane].tasks.front();
  bool done = true;
  if (context.fault == CUDA_SUCCESS && context.retains != 0) {
    CUresult fault = CUDA_SUCCESS;
    simulatorMutex().unlock();
    try {
      done = task.work.advance(
          {context.memory, task.work.label, lane, task.clock});
    } catch (const std::exception &error) {
      const auto *refusal = dynamic_cast<const Refusal<CUresult> *>(&error);
      fault = refusal ? refusal->status : CUDA_ERROR_UNKNOWN;
      report(fmt::format("GPU {}: {}", context.gpu, task.work.label),
             error.what());
    }
    simulatorMutex().lock();
    context.fault = fault;
  }
  if (done) {
    finished.advance(lane, task.clock[lane]);
    queues[lane].tasks.pop_front();
    changed.notify_all();
  }
  return done;
}

void Scheduler::serve(Context &context) {
  std::lock_guard lock(simulatorMutex());
  auto lastProgress = now();
  while (context.retains != 0 || !finished.covers(endOf(context))) {
    Clock demandedBefore = demanded;
    if (std::ranges::any_of(runnableLanes(context),
                            [&](Lane lane) { return advance(lane); })) {
      lastProgress = now();
    } else if (!finished.covers(context.collectives)) {
      if (now() - lastProgress > collectiveDelay)
        demand(context.collectives);
      pause();
    } else if (demandedBefore.covers(demanded)) {
      changed.wait(simulatorMutex());
      lastProgress = now();
    }
  }
}

} // namespace fp8::sim
