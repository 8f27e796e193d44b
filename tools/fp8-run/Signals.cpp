//===- Signals.cpp - Requests to stop -------------------------------------===//

#include "Signals.h"

#include <atomic>
#include <csignal>

namespace fp8::tools {

static std::atomic<int> pendingSignal;

std::vector<int> stopSignals() {
  std::vector<int> heeded;
  for (int signal : {SIGINT, SIGTERM, SIGHUP})
    if (struct sigaction action{}; sigaction(signal, nullptr, &action) == 0 &&
                                   action.sa_handler != SIG_IGN)
      heeded.push_back(signal);
  return heeded;
}

DeferredStop::DeferredStop() {
  for (int signal : signals)
    std::signal(signal, [](int number) { pendingSignal = number; });
}

DeferredStop::~DeferredStop() {
  for (int signal : signals)
    std::signal(signal, SIG_DFL);
  if (pendingSignal)
    std::raise(pendingSignal);
}

int DeferredStop::isPending(void *) { return pendingSignal; }

} // namespace fp8::tools
