//===- World.h - The processes of one run -----------------------*- C++ -*-===//

#ifndef FP8RT_SESSION_WORLD_H
#define FP8RT_SESSION_WORLD_H

#include "comm/Rendezvous.h"
#include "program/Program.h"

namespace fp8::rt {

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

  /// Closes the store, and waits until every rank has made all its links.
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
