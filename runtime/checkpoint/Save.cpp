//===- Save.cpp - The steps of a save -------------------------------------===//

#include "checkpoint/Request.h"

#include "checkpoint/Folder.h"
#include "checkpoint/SavePlan.h"
#include "comm/HostCommunicator.h"

namespace fp8::rt::checkpoint {
namespace {

/// What is left of a save once it is planned.
struct Job {
  SavePlan plan;
  /// Rank 0 has it.
  std::optional<Draft> draft;
  std::filesystem::path draftPath;

  void finish(const Consensus &all) {
    std::vector<std::string> receipts = all.gather([&] {
      if (std::error_code absent; !is_directory(draftPath, absent))
        throw Error("rank 0's draft '{}' is not there; all ranks must give "
                    "one path, on a file system that they share",
                    draftPath.string());
      return writeShards(draftPath, all.links.rank(), plan.parcels);
    });
    plan.parcels.clear();
    all.run([&] {
      if (!draft)
        return;
      for (const std::string &receipt : receipts)
        addReceipt(plan.manifest, receipt);
      plan.manifest.validate();
      draft->commit(plan.manifest.print());
      draft.reset();
    });
  }
};

std::string describeCall(const Request &request) {
  if (request.refusal)
    throw Error("{}", *request.refusal);
  checkText(request.metadata, "the metadata");
  return fmt::format("saves {}{}",
                     request.isSerial ? "serially" : "in parallel",
                     request.isInBackground ? ", in the background" : "");
}

} // namespace

Outcome save(Communicator &links, const Request &request,
             const std::function<std::vector<Shard>()> &describe) {
  Consensus all{links,
                fmt::format("cannot save the checkpoint '{}'", request.path)};
  all.agree([&] { return describeCall(request); });

  std::filesystem::path folder;
  std::vector<Shard> shards;
  std::vector<std::string> offers = all.gather([&] {
    folder = resolve(request.path);
    awaitSavings(folder);
    shards = describe();
    return offer(shards);
  });
  std::vector<std::string> fingerprints =
      all.gather([&] { return fingerprint(offers, shards); });

  Outcome outcome;
  auto job = std::make_shared<Job>();
  std::vector<std::string> tokens = all.gather([&] {
    job->plan =
        planSave(offers, fingerprints, links.rank(), shards, request.isSerial);
    job->plan.manifest.metadata = request.metadata;
    for (Parcel &parcel : job->plan.parcels) {
      outcome.traffic.written += parcel.source.bytesOf(parcel.box);
      if (request.isInBackground)
        parcel.source = parcel.source.copy(parcel.box);
    }
    return links.rank() == 0 ? job->draft.emplace(folder).token() : "";
  });
  job->draftPath = Draft::pathOf(folder, tokens[0]);
  if (!request.isInBackground) {
    job->finish(all);
    return outcome;
  }

  std::shared_ptr<Communicator> own =
      dynamic_cast<HostCommunicator &>(links).duplicate();
  outcome.rest = startSaving(
      folder, [job = std::move(job), own = std::move(own),
               subject = all.subject] { job->finish({*own, subject}); });
  return outcome;
}

} // namespace fp8::rt::checkpoint
