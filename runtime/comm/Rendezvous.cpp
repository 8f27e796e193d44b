//===- Rendezvous.cpp - How processes find and link each other ------------===//

#include "comm/Rendezvous.h"

#include "comm/Gloo.h"
#include "program/Mesh.h"
#include "support/Context.h"

#include <algorithm>

namespace fp8::rt {

void Rendezvous::check(std::string_view whole) const {
  if (size > Mesh::maxRanks)
    throw Error("a {} of {} ranks is above the limit of {}", whole, size,
                Mesh::maxRanks);
  if (rank >= size)
    throw Error("there is no rank {} in a {} of {}", rank, whole, size);
}

std::optional<Rendezvous::Dissent>
Rendezvous::compare(Store &store, std::string_view topic,
                    std::string_view ours) const {
  auto keyOf = [&](unsigned each) { return fmt::format("{}-{}", topic, each); };
  store.set(keyOf(rank), ours);
  for (unsigned other = 0; other < size; ++other) {
    std::string theirs = within(fmt::format("rank {} did not join", other),
                                [&] { return store.get(keyOf(other)); });
    if (theirs != ours)
      return Dissent{other, std::move(theirs)};
  }
  return std::nullopt;
}

std::unique_ptr<Communicator> Rendezvous::connect(Store &store,
                                                  std::string_view name,
                                                  std::vector<unsigned> ranks,
                                                  Timeout timeout) const {
  unsigned position = std::ranges::find(ranks, rank) - ranks.begin();
  return createGlooCommunicator(
      store, name, {std::move(ranks), position, timeout}, interface);
}

} // namespace fp8::rt
