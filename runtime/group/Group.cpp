//===- Group.cpp - Collectives outside any program ------------------------===//

#include "group/Group.h"

#include "comm/DirectoryStore.h"
#include "comm/Gloo.h"
#include "cuda/Cuda.h"
#include "support/Context.h"
#include "support/Interrupt.h"

#include <numeric>

namespace fp8::rt {
namespace {

/// Rank 0 sets each key, and then all others get it.
class BroadcastStore final : public Store {
public:
  explicit BroadcastStore(Communicator &host) : host(host) {}

  void set(std::string_view, std::string_view value) override {
    share(std::string(value));
  }
  std::string get(std::string_view) override { return share({}); }

private:
  std::string share(std::string value) {
    uint64_t ours = value.size(), bytes = 0;
    host.broadcast({&ours, &bytes, sizeof bytes}, 0, fb::Stream::Compute);
    std::string shared(bytes, '\0');
    host.broadcast({value.data(), shared.data(), bytes}, 0,
                   fb::Stream::Compute);
    return shared;
  }

  Communicator &host;
};

} // namespace

void checkCaller(const std::function<bool()> &isInterrupted) {
  if (isInterrupted && isInterrupted())
    throw Error("interrupted");
}

std::unique_ptr<Communicator> Group::connect(const Rendezvous &place,
                                             Timeout timeout) {
  if (place.size > Mesh::maxRanks)
    throw Error("a group of {} ranks is above the limit of {}", place.size,
                Mesh::maxRanks);
  if (place.rank >= place.size)
    throw Error("there is no rank {} in a group of {}", place.rank, place.size);

  std::unique_ptr<Store> store = place.openStore(timeout);
  auto keyOf = [](unsigned rank) { return fmt::format("member-{}", rank); };
  std::string size = std::to_string(place.size);
  store->set(keyOf(place.rank), size);
  for (unsigned rank = 0; rank < place.size; ++rank) {
    std::string theirs = within(fmt::format("rank {} did not join", rank),
                                [&] { return store->get(keyOf(rank)); });
    if (theirs != size)
      throw Error("rank {} expects a group of {}, and rank {} one of {}",
                  place.rank, size, rank, theirs);
  }

  std::vector<unsigned> ranks(place.size);
  std::iota(ranks.begin(), ranks.end(), 0);
  std::unique_ptr<Communicator> links = createGlooCommunicator(
      *store, "group", {std::move(ranks), place.rank, timeout},
      place.interface);
  // Every rank has greeted us, and so is done with the store.
  auto *folder = dynamic_cast<DirectoryStore *>(store.get());
  if (folder && place.rank == 0)
    folder->discard();
  return links;
}

Group::Group(std::unique_ptr<Communicator> links, Timeout timeout,
             std::function<bool()> isInterrupted)
    : host(std::move(links)), onHost(createHostCodec(), *host),
      timeout(timeout), isInterrupted(std::move(isInterrupted)) {}

Proposal Group::propose(const std::function<Request()> &describe) const {
  try {
    Request request = describe();
    if (request.options.cuda_stream && !request.gpu)
      throw Error("a CUDA stream needs tensors on a GPU");
    if (request.gpu && gpu && request.gpu != gpu->ordinal())
      throw Error("the tensors are on GPU {}, but this rank has joined the "
                  "group with GPU {}",
                  *request.gpu, gpu->ordinal());
    return request;
  } catch (const Error &error) {
    return error.what();
  }
}

void Group::useLinks(const std::function<void(Communicator &)> &work) {
  if (failure)
    throw Error("the group has ended after a failure: {}", *failure);
  try {
    Interruptible scope([this] { checkCaller(isInterrupted); });
    work(*host);
  } catch (const std::exception &error) {
    failure = error.what();
    host->abort(*failure);
    if (nccl)
      nccl->abort(*failure);
    throw;
  }
}

void Group::call(const std::function<Request()> &describe) {
  std::optional<std::string> disagreement;
  auto work = [&](Communicator &links) {
    Proposal proposal = propose(describe);
    disagreement = findDisagreement(links, proposal);
    if (!disagreement) {
      const auto &request = std::get<Request>(proposal);
      Tally &tally = counted[request.kind];
      tally.bytes +=
          request.gpu ? deliverOnGpu(request) : onHost.deliver(request);
      ++tally.calls;
    }
  };
  useLinks(std::ref(work));
  if (disagreement)
    throw Error("{}", *disagreement);
}

void Group::joinGpus(unsigned ordinal) {
  gpu = openGpu({.ordinal = ordinal, .graphs = false});
  std::unique_ptr<Codec> codec = createCudaCodec(gpu);
  // A rank whose GPU will not do is missed here, and not after NCCL's timeout.
  std::vector<char> greetings(size());
  host->allGather({"", greetings.data(), 1}, fb::Stream::Compute);
  BroadcastStore store(*host);
  nccl = createNcclCommunicator(gpu, store, "collectives", rank(), size(),
                                timeout);
  onGpu.emplace(std::move(codec), *nccl);
}

uint64_t Group::deliverOnGpu(const Request &request) {
  if (!onGpu)
    joinGpus(*request.gpu);
  // An earlier call may only have been queued.
  nccl->poll();
  if (!request.options.cuda_stream) {
    uint64_t bytes = onGpu->deliver(request);
    onGpu->synchronize([&] { host->poll(); });
    return bytes;
  }

  uint64_t bytes = 0;
  try {
    gpu->borrowStream(request.options.cuda_stream);
    bytes = onGpu->deliver(request);
  } catch (...) {
    gpu->returnStream();
    throw;
  }
  gpu->returnStream();
  return bytes;
}

} // namespace fp8::rt
