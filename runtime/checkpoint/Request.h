//===- Request.h - A save or load, as one rank makes it ---------*- C++ -*-===//

#ifndef FP8RT_CHECKPOINT_REQUEST_H
#define FP8RT_CHECKPOINT_REQUEST_H

#include "checkpoint/Background.h"
#include "checkpoint/Consensus.h"
#include "checkpoint/Shard.h"

#include <set>

namespace fp8::rt::checkpoint {

class Checkpoint;

/// As fp8rt_checkpoint_options.
struct Request {
  std::string path;
  std::optional<std::string> refusal;

  bool isSerial = false, isInBackground = false;
  std::string metadata;

  fp8rt_exchange exchange = FP8RT_EXCHANGE_BROADCAST;
  bool allowsMissing = false;
  /// If not null, it is loaded in place of `path`.
  const Checkpoint *opened = nullptr;
  /// Of a session's state.
  std::optional<std::set<std::string>> only;
};

struct Outcome {
  fp8rt_checkpoint_traffic traffic{};
  /// Valid for a save in the background.
  Saving rest;
};

// All ranks of `links`, which are the hosts', make these calls. `describe`
// gives the rank's shards, and runs where the others hear of its errors. They
// throw Refusal if nothing has changed, and any other Error if the links have
// failed.

Outcome save(Communicator &links, const Request &request,
             const std::function<std::vector<Shard>()> &describe);

Outcome
load(Communicator &links, const Request &request,
     const std::function<std::vector<Shard>(const Checkpoint &)> &describe);

/// A load in this process alone, from a checkpoint that is open.
void read(const Checkpoint &checkpoint,
          const std::function<std::vector<Shard>()> &describe);

/// The links of a rank that has no peers.
std::unique_ptr<Communicator> linkAlone();

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_REQUEST_H
