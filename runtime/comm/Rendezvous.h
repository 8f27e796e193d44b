//===- Rendezvous.h - How processes find and link each other ----*- C++ -*-===//

#ifndef FP8RT_COMM_RENDEZVOUS_H
#define FP8RT_COMM_RENDEZVOUS_H

#include "comm/Communicator.h"
#include "comm/Store.h"
#include "support/Notifier.h"

#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace fp8::rt {

/// How a process joins others as one rank.
struct Rendezvous {
  unsigned rank = 0;
  unsigned size = 1;
  /// Its number among the ranks of its host.
  unsigned localRank = 0;
  /// Opens the store in which the ranks meet, whose waits last this long.
  std::function<std::unique_ptr<Store>(Timeout)> openStore;
  /// The network interface; empty for the address of the host's name.
  std::string interface;

  /// Throws Error unless it is a place in a `whole`: "world" or "group".
  void check(std::string_view whole) const;

  struct Dissent {
    unsigned rank;
    std::string claim;
  };
  /// Waits for each rank's claim, up to the first that differs from ours.
  std::optional<Dissent> compare(Store &store, std::string_view topic,
                                 std::string_view ours) const;

  /// Links the hosts of `ranks`, among which we are, under `name`.
  std::unique_ptr<Communicator> connect(Store &store, std::string_view name,
                                        std::vector<unsigned> ranks,
                                        Timeout timeout) const;
};

} // namespace fp8::rt

#endif // FP8RT_COMM_RENDEZVOUS_H
