//===- Refusal.cpp - How the stand-ins say no -----------------------------===//

#include "support/Refusal.h"

namespace fp8::sim {

void report(std::string_view where, std::string_view reason) {
  count(Counter::Refusals);
  fmt::print(stderr, "fp8sim: {}: {}\n", where, reason);
}

std::mutex &simulatorMutex() {
  static std::mutex mutex;
  return mutex;
}

} // namespace fp8::sim
