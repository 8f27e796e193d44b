//===- Communicator.cpp - Joining and leaving a group ---------------------===//

#include "nccl/Communicator.h"

#include "gpu/Scheduler.h"

#include <cstring>
#include <random>

using namespace fp8::sim;
using namespace std::chrono_literals;

static constexpr std::string_view idPrefix = "fp8sim-nccl-";

static std::mutex lastErrorMutex;
static auto &lastError = *new std::string;

void fp8::sim::setLastError(std::string_view reason) {
  std::lock_guard lock(lastErrorMutex);
  lastError = reason;
}

Handles<ncclComm_t, Communicator, ncclInvalidArgument> &
fp8::sim::communicators() {
  static auto &handles =
      *new Handles<ncclComm_t, Communicator, ncclInvalidArgument>(
          "communicator");
  return handles;
}

ncclResult_t Communicator::begin(std::function<bool()> step) {
  status = ncclInProgress;
  pending = std::move(step);
  while (blocking && poll() == ncclInProgress)
    ;
  return status;
}

ncclResult_t Communicator::poll() {
  if (status != ncclInProgress)
    return status;
  try {
    if (!pending()) {
      scheduler().pause();
      return ncclInProgress;
    }
    status = ncclSuccess;
  } catch (const std::exception &error) {
    const auto *refusal = dynamic_cast<const Refusal<ncclResult_t> *>(&error);
    status = refusal ? refusal->status : ncclUnhandledCudaError;
    report(fmt::format("NCCL rank {}", rank), error.what());
    setLastError(error.what());
  }
  pending = nullptr;
  return status;
}

void Communicator::requireReady() const {
  require(
      status != ncclInProgress, ncclInvalidArgument,
      "the communicator is used before its last call was polled to success");
  require(status == ncclSuccess, status.load(), "the communicator has failed");
  require(!finalized, ncclInvalidArgument, "the communicator is finalized");
}

/// Tells every rank, this one included, which GPU this is. Returns the step
/// that waits for their greetings.
static std::function<bool()> greet(Communicator &comm) {
  const char *host = std::getenv("NCCL_HOSTID");
  std::string gpu = fmt::format("{}:{}", host ? host : "", comm.context.gpu);
  Message own{fmt::format("{} ranks", comm.size), {gpu.begin(), gpu.end()}};
  std::vector<std::string> sent, awaited;
  for (int peer = 0; peer < comm.size; ++peer) {
    sent.push_back(comm.mailbox.nextTo(peer, Channel::Greeting));
    comm.mailbox.post(sent.back(), own);
    awaited.push_back(comm.mailbox.nextFrom(peer, Channel::Greeting));
  }
  std::map<std::vector<uint8_t>, int> ranksByGpu;
  return [=, &comm]() mutable {
    for (int peer = ranksByGpu.size(); peer < comm.size; ++peer) {
      std::optional<Message> greeting = comm.mailbox.take(awaited[peer]);
      if (!greeting)
        return false;
      // The peer has come, and must learn as much, even if this rank leaves.
      comm.mailbox.abandon(sent[peer]);
      require(greeting->subject == own.subject, ncclInvalidUsage,
              "rank {} expects {}, and rank {} expects {}", comm.rank,
              own.subject, peer, greeting->subject);
      auto [first, isNew] = ranksByGpu.emplace(greeting->body, peer);
      require(isNew, ncclInvalidUsage,
              "Duplicate GPU detected: rank {} and rank {}", first->second,
              peer);
    }
    return true;
  };
}

/// Nothing here opens a socket, so this line is all that shows of the choice.
static void logInterface() {
  const char *level = std::getenv("NCCL_DEBUG"),
             *interface = std::getenv("NCCL_SOCKET_IFNAME");
  if (interface && level && level == std::string_view("INFO"))
    fmt::print("NCCL INFO NCCL_SOCKET_IFNAME set to {}\n", interface);
}

/// NCCL waits without end for the graphs that captured a communicator. This
/// gives another thread time to destroy them, then fails instead.
static void awaitGraphs(const Communicator &comm) {
  auto deadline = std::chrono::steady_clock::now() + 2s;
  while (comm.capturedWork.use_count() > 1) {
    require(std::chrono::steady_clock::now() < deadline, ncclInvalidUsage,
            "this would hang: a graph that captured the communicator exists");
    scheduler().pause();
  }
}

static bool drain(const Communicator &comm) {
  if (comm.queuedWork.use_count() > 1)
    scheduler().demand(comm.context.collectives);
  return comm.queuedWork.use_count() == 1;
}

ncclResult_t ncclGetVersion(int *version) {
  return ncclCall([&] { *version = NCCL_VERSION_CODE; });
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  return ncclCall([&] {
    require(id != nullptr, ncclInvalidArgument, "the result pointer is null");
    std::random_device random;
    std::string name =
        fmt::format("{}{:08x}{:08x}", idPrefix, random(), random());
    *id = {};
    name.copy(id->internal, name.size());
    // A real id is binary, so it must survive more than a C string does.
    id->internal[NCCL_UNIQUE_ID_BYTES - 1] = '\xff';
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *handle, int size,
                                    ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
  return ncclCall([&] {
    const ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
    const ncclConfig_t &chosen = config ? *config : defaults;
    require(chosen.magic == defaults.magic, ncclInvalidArgument,
            "the config does not come from NCCL_CONFIG_INITIALIZER");
    require(0 <= rank && rank < size, ncclInvalidArgument,
            "there is no rank {} among {}", rank, size);
    std::string_view group(id.internal, strnlen(id.internal, sizeof id));
    require(group.starts_with(idPrefix) &&
                id.internal[NCCL_UNIQUE_ID_BYTES - 1] == '\xff',
            ncclInvalidArgument, "the id does not come from ncclGetUniqueId");
    auto comm = std::make_shared<Communicator>(currentContext(), group, rank,
                                               size, chosen.blocking != 0);
    logInterface();
    *handle = communicators().add(comm);
    return comm->begin(greet(*comm));
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t *handle, int size, ncclUniqueId id,
                              int rank) {
  return ncclCommInitRankConfig(handle, size, id, rank, nullptr);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t *status) {
  return ncclCall([&] {
    std::shared_ptr<Communicator> comm = communicators().share(handle);
    *status = comm->poll();
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  return ncclCall([&] {
    std::shared_ptr<Communicator> comm = communicators().share(handle);
    comm->requireReady();
    awaitGraphs(*comm);
    comm->finalized = true;
    return comm->begin([&self = *comm] { return drain(self); });
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  return ncclCall([&] {
    if (!handle)
      return;
    require(communicators()[handle].status != ncclInProgress,
            ncclInvalidArgument,
            "the communicator is destroyed while a call is in progress");
    std::shared_ptr<Communicator> comm = communicators().remove(handle);
    while (!drain(*comm))
      scheduler().pause();
    awaitGraphs(*comm);
    comm->mailbox.close();
  });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  return ncclCall([&] {
    if (!handle)
      return;
    std::shared_ptr<Communicator> comm = communicators().remove(handle);
    comm->aborted = true;
    comm->status = ncclInvalidUsage;
    comm->pending = nullptr;
    comm->mailbox.close();
    scheduler().demand(comm->context.collectives);
    awaitGraphs(*comm);
  });
}

ncclResult_t ncclCommCount(ncclComm_t handle, int *size) {
  return ncclCall([&] { *size = communicators()[handle].size; });
}

ncclResult_t ncclCommUserRank(ncclComm_t handle, int *rank) {
  return ncclCall([&] { *rank = communicators()[handle].rank; });
}

const char *ncclGetLastError(ncclComm_t) {
  thread_local std::string copy;
  std::lock_guard lock(lastErrorMutex);
  copy = lastError;
  return copy.c_str();
}

const char *ncclGetErrorString(ncclResult_t status) {
  static constexpr const char *texts[ncclNumResults] = {
      "no error",
      "unhandled cuda error",
      "unhandled system error",
      "internal error",
      "invalid argument",
      "invalid usage",
      "remote process exited or there was a network error",
      "NCCL operation in progress"};
  return status < ncclNumResults ? texts[status] : "unknown result code";
}
