//===- Load.cpp - The steps of a load -------------------------------------===//
//
// No shard changes until all ranks have checked all that they will read. So
// data is passed over twice, and the second time it comes from the page cache.
//
//===----------------------------------------------------------------------===//

#include "checkpoint/Request.h"

#include "checkpoint/Target.h"
#include "comm/Threads.h"

#include <list>

namespace fp8::rt::checkpoint {

static std::string describeLoad(const Request &request) {
  if (request.refusal)
    throw Error("{}", *request.refusal);
  switch (request.exchange) {
  case FP8RT_EXCHANGE_BROADCAST:
    return "loads by broadcast";
  case FP8RT_EXCHANGE_GATHER_ROUNDS:
    return "loads by gather_rounds";
  case FP8RT_EXCHANGE_NONE:
    return "loads without an exchange";
  }
  throw Error("there is no exchange {}", int(request.exchange));
}

static std::list<Target> findTargets(const Checkpoint &checkpoint,
                                     std::vector<Shard> shards,
                                     bool allowsMissing) {
  std::list<Target> targets;
  for (Shard &shard : shards) {
    const std::string *name = checkpoint.choose({&shard.name, 1});
    if (!name)
      name = checkpoint.choose(shard.aliases);
    if (name)
      targets.emplace_back(std::move(shard), checkpoint.manifest, *name);
    else if (!allowsMissing)
      throw Error("it has no tensor '{}'", shard.name);
  }
  return targets;
}

static Outcome fill(const Consensus &all, const Checkpoint &checkpoint,
                    const Request &request,
                    const std::function<std::vector<Shard>()> &describe) {
  Reader reader(checkpoint);
  Exchange factors(reader, request.exchange), data(reader, request.exchange);
  std::list<Target> targets;
  std::vector<std::string> factorsWanted = all.gather([&] {
    targets = findTargets(checkpoint, describe(), request.allowsMissing);
    for (Target &target : targets)
      target.order(factors, data);
    return factors.describe();
  });
  std::vector<std::string> dataWanted =
      all.gather([&] { return data.describe(); });

  Outcome outcome;
  all.run([&] {
    factors.plan(factorsWanted, all.links.rank());
    data.plan(dataWanted, all.links.rank());
    outcome.traffic.read = reader.check();
  });
  outcome.traffic.received = factors.run(all.links);
  all.run([&] {
    for (Target &target : targets)
      target.checkFactors();
  });

  outcome.traffic.received += data.run(all.links);
  for (const Target &target : targets)
    target.finish();
  return outcome;
}

Outcome
load(Communicator &links, const Request &request,
     const std::function<std::vector<Shard>(const Checkpoint &)> &describe) {
  Consensus all{links, Checkpoint::subjectOf(request.path)};
  all.agree([&] { return describeLoad(request); });
  std::optional<Checkpoint> own;
  const Checkpoint *checkpoint = request.opened;
  all.agree([&] {
    if (!checkpoint)
      checkpoint = &own.emplace(request.path);
    // A damaged file is an error even if no rank wants what it holds.
    checkpoint->openFiles(links.rank(), links.size());
    return fmt::format("has found the checkpoint {}",
                       checkpoint->manifest.checksum);
  });
  return fill(all, *checkpoint, request, [&] { return describe(*checkpoint); });
}

void read(const Checkpoint &checkpoint,
          const std::function<std::vector<Shard>()> &describe) {
  fill({*linkAlone(), checkpoint.subject()}, checkpoint, {}, describe);
}

std::unique_ptr<Communicator> linkAlone() {
  return std::move(createThreadCommunicators({0}, {})[0]);
}

} // namespace fp8::rt::checkpoint
