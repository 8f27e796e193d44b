//===- World.cpp - The processes of one run -------------------------------===//

#include "session/World.h"

#include "comm/HostCommunicator.h"
#include "program/Validate.h"

#include <xxhash.h>

#include <algorithm>
#include <optional>

namespace fp8::rt {

/// The axis along which ranks may hold other programs, if there is one.
static std::optional<unsigned> findReplicaAxis(const Program &program) {
  const fb::Program &root = program.root();
  for (unsigned axis = 0; axis < root.mesh()->size(); ++axis)
    if (root.per_replica() &&
        root.mesh()->Get(axis)->name()->string_view() == "dp")
      return axis;
  return std::nullopt;
}

/// What the programs of all ranks have in common.
static uint64_t identify(const Program &program) {
  std::optional<unsigned> axis = findReplicaAxis(program);
  return axis ? hashCollectives(program, *axis) : program.checksum();
}

World::World(const Program &program, Rendezvous place, Timeout timeout)
    : rendezvous(std::move(place)), timeout(timeout) {
  unsigned size = rendezvous.size;
  rendezvous.check("world");
  if (size != program.mesh().size()) {
    // Peers that are there should hear of it, but we do not wait long for them.
    std::string peers;
    try {
      meet(program, std::min(timeout, Timeout(2000)));
    } catch (const Error &error) {
      peers = fmt::format(" ({})", error.what());
    }
    throw Error("the program is for {} ranks, but the world size is {}{}",
                program.mesh().size(), size, peers);
  }

  meet(program, timeout);
  everyone = connect("world", allRanks(size));
  gathered.resize(size);
}

Store &World::store() {
  if (!keys)
    keys = rendezvous.openStore(timeout);
  return *keys;
}

void World::meet(const Program &program, Timeout patience) {
  keys = rendezvous.openStore(patience);
  std::string ours = fmt::format("program {:016x} in a world of {}",
                                 identify(program), rendezvous.size);
  if (auto other = rendezvous.compare(*keys, "rank", ours))
    throw Error("the ranks have different programs or world sizes: rank {} has "
                "{}, and rank {} has {}",
                rendezvous.rank, ours, other->rank, other->claim);
}

std::unique_ptr<Communicator> World::connect(std::string_view name,
                                             std::vector<unsigned> ranks) {
  return rendezvous.connect(store(), name, std::move(ranks), timeout);
}

void World::finishConnecting() {
  keys.reset();
  maximum(0);
}

void World::gather(uint64_t value) {
  everyone->allGather({&value, gathered.data(), sizeof value},
                      fb::Stream::Compute);
}

void World::checkSame(const Program &program) {
  auto compare = [&](unsigned a, unsigned b, std::string_view what) {
    if (gathered[a] != gathered[b])
      throw Error("the ranks have different programs: rank {1} has {0} "
                  "{2:016x}, and rank {3} has {0} {4:016x}",
                  what, a, gathered[a], b, gathered[b]);
  };
  std::optional<unsigned> axis = findReplicaAxis(program);
  gather(identify(program));
  for (unsigned rank = 0; rank < gathered.size(); ++rank)
    compare(rendezvous.rank, rank, axis ? "collectives over dp" : "program");
  if (!axis)
    return;

  gather(program.checksum());
  const Mesh &mesh = program.mesh();
  for (unsigned rank = 0; rank < gathered.size(); ++rank)
    compare(mesh.neighbor(0, *axis, mesh.coordinate(rank, *axis)), rank,
            "program");
}

uint64_t World::combine(uint64_t value) {
  gather(value);
  return XXH3_64bits(gathered.data(), std::span(gathered).size_bytes());
}

int64_t World::maximum(int64_t value) {
  int64_t largest = 0;
  everyone->allReduce({{{&value, &largest, sizeof value}}},
                      {fb::DType::I64, fb::Combiner::Max}, fb::Stream::Compute);
  return largest;
}

} // namespace fp8::rt
