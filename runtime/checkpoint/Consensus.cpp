//===- Consensus.cpp - Steps that succeed on all ranks or none ------------===//

#include "checkpoint/Consensus.h"

#include "comm/Strings.h"

namespace fp8::rt::checkpoint {

std::vector<std::string>
Consensus::gather(const std::function<std::string()> &step) const {
  constexpr char success = '+', failure = '-';
  std::string ours;
  try {
    ours = step() + success;
  } catch (const std::bad_alloc &) {
    ours = std::string("out of memory") + failure;
  } catch (const std::exception &error) {
    ours = std::string(error.what()) + failure;
  }

  std::vector<std::string> results = gatherStrings(links, ours);
  bool isCommon = std::ranges::count(results, ours) == std::ssize(results);
  for (unsigned rank = 0; rank < results.size(); ++rank) {
    bool failed = results[rank].back() == failure;
    results[rank].pop_back();
    if (failed)
      throw Refusal("{}: {}{}", subject,
                    isCommon ? "" : fmt::format("on rank {}: ", rank),
                    results[rank]);
  }
  return results;
}

void Consensus::run(const std::function<void()> &step) const {
  gather([&] {
    step();
    return "";
  });
}

void Consensus::agree(const std::function<std::string()> &step) const {
  std::vector<std::string> deeds = gather(step);
  for (unsigned rank = 1; rank < deeds.size(); ++rank)
    if (deeds[rank] != deeds[0])
      throw Refusal("{}: the ranks disagree: rank 0 {}, but rank {} {}",
                    subject, deeds[0], rank, deeds[rank]);
}

} // namespace fp8::rt::checkpoint
