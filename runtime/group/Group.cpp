//===- Group.cpp - Collectives outside any program ------------------------===//

#include "group/Group.h"

#include "comm/HostCommunicator.h"
#include "comm/Reason.h"
#include "cuda/Cuda.h"
#include "executor/BorrowedStream.h"
#include "support/Interrupt.h"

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
  place.check("group");
  std::unique_ptr<Store> store = place.openStore(timeout);
  if (auto other = place.compare(*store, "member", std::to_string(place.size)))
    throw Error("rank {} expects a group of {}, and rank {} one of {}",
                place.rank, place.size, other->rank, other->claim);
  return place.connect(*store, "group", allRanks(place.size), timeout);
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
    failure = reasonOf(error);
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
  onBorrowedStream(*gpu, request.options.cuda_stream,
                   [&] { bytes = onGpu->deliver(request); });
  return bytes;
}

} // namespace fp8::rt
