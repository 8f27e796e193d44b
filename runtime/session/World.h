//===- World.h - The processes of one run -----------------------*- C++ -*-===//

#ifndef FP8RT_SESSION_WORLD_H
#define FP8RT_SESSION_WORLD_H

#include "comm/Communicator.h"
#include "comm/Store.h"
#include "program/Program.h"
#include "support/Notifier.h"

#include <functional>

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
};

/// Links all ranks on the host side, whatever their devices.
class World {
public:
  /// Throws Error, on every rank, unless all hold one program that fits them.
  World(const Program &program, Rendezvous rendezvous, Timeout timeout);

  const Rendezvous &place() const { return rendezvous; }
  /// Opens it again if need be, which all ranks do together.
  Store &store();
  Communicator &all() const { return *everyone; }

  /// Links `ranks`, among which we are, under `name`.
  std::unique_ptr<Communicator> connect(std::string_view name,
                                        std::vector<unsigned> ranks);

  /// Waits until every rank has made all its links, then closes the store.
  void finishConnecting();

  /// The largest `value` of any rank.
  int64_t maximum(int64_t value);

  /// Throws Error, on every rank, unless all hold this program. If it is one
  /// replica's, other replicas need only have its collectives over `dp`.
  void checkSame(const Program &program);

  /// A hash of every rank's `value`.
  uint64_t combine(uint64_t value);

private:
  void gather(uint64_t value);
  void meet(const Program &program, Timeout patience);

  Rendezvous rendezvous;
  Timeout timeout;
  std::unique_ptr<Store> keys;
  std::unique_ptr<Communicator> everyone;
  /// Each rank's value in the latest gather().
  std::vector<uint64_t> gathered;
};

} // namespace fp8::rt

#endif // FP8RT_SESSION_WORLD_H
