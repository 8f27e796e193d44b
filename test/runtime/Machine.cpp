//===- Machine.cpp - Where the ranks of a test can run --------------------===//

#include "Machine.h"

#include "cuda/Cuda.h"

namespace fp8::rt::test {

static const char *rendezvous() { return std::getenv("FP8_TEST_RENDEZVOUS"); }

static unsigned numberIn(const char *variable) {
  const char *text = std::getenv(variable);
  if (!text)
    throw Error("FP8_TEST_RENDEZVOUS needs {}", variable);
  return std::stoul(text);
}

std::optional<Meeting> nextMeeting() {
  if (!rendezvous())
    return std::nullopt;
  static unsigned count = 0;
  return Meeting{numberIn("RANK"), numberIn("WORLD_SIZE"),
                 std::filesystem::path(rendezvous()) / std::to_string(count++)};
}

std::optional<std::string> reasonToSkip(unsigned ranks, bool onGpus) {
  if (rendezvous() && ranks != numberIn("WORLD_SIZE"))
    return fmt::format("needs {} processes", ranks);
  if (!rendezvous() && onGpus && ranks > countCudaDevices())
    return fmt::format("needs {} GPUs", ranks);
  return std::nullopt;
}

} // namespace fp8::rt::test
