//===- Signals.cpp - Requests to stop -------------------------------------===//

#include "Signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

namespace fp8::tools {

static std::atomic<int> pendingSignal;
static std::atomic<unsigned> graceSeconds;

std::vector<int> stopSignals() {
  std::vector<int> heeded;
  for (int signal : {SIGINT, SIGTERM, SIGHUP})
    if (struct sigaction action{}; sigaction(signal, nullptr, &action) == 0 &&
                                   action.sa_handler != SIG_IGN)
      heeded.push_back(signal);
  return heeded;
}

static void stopNow(int) {
  std::signal(pendingSignal, SIG_DFL);
  std::raise(pendingSignal);
}

static void defer(int signal) {
  if (pendingSignal.exchange(signal) == 0 && graceSeconds != 0) {
    std::signal(SIGALRM, stopNow);
    alarm(graceSeconds);
  }
}

DeferredStop::DeferredStop(unsigned mostSeconds) {
  graceSeconds = mostSeconds;
  for (int signal : signals)
    std::signal(signal, defer);
}

DeferredStop::~DeferredStop() {
  for (int signal : signals)
    std::signal(signal, SIG_DFL);
  if (pendingSignal)
    std::raise(pendingSignal);
}

int DeferredStop::isPending(void *) { return pendingSignal; }

} // namespace fp8::tools
