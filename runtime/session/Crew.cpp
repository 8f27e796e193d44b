//===- Crew.cpp - One lasting thread for each rank ------------------------===//

#include "session/Crew.h"

#include "support/Error.h"

namespace fp8::rt {

Crew::Crew(unsigned size) {
  threads.reserve(size);
  try {
    for (unsigned member = 1; member < size; ++member)
      threads.emplace_back([this, member] { serve(member); });
  } catch (const std::system_error &error) {
    dismiss();
    throw Error("cannot start threads for {} ranks: {}", size, error.what());
  } catch (...) {
    dismiss();
    throw;
  }
}

void Crew::run(const Job &next) {
  job = &next;
  busy = threads.size();
  ++round;
  started.notify();
  next(0);
  finished.wait([&] { return busy == 0; });
}

void Crew::serve(unsigned member) {
  for (uint64_t done = 0;; ++done) {
    started.wait([&] { return round > done; });
    if (!job)
      return;
    (*job)(member);
    if (--busy == 0)
      finished.notify();
  }
}

void Crew::dismiss() {
  job = nullptr;
  ++round;
  started.notify();
  for (std::thread &thread : threads)
    thread.join();
}

} // namespace fp8::rt
