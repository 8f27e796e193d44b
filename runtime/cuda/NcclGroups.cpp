//===- NcclGroups.cpp - The NCCL groups that one rank is in ---------------===//

#include "cuda/NcclGroups.h"

#include "support/Error.h"

#include <utility>

namespace fp8::rt::cuda {
namespace {

std::string failureOf(const Membership &member, std::string_view what,
                      std::string_view why) {
  return fmt::format("{} failed on {}: {}", what, member.name, why);
}

std::string timeoutOf(const Membership &member, std::string_view what) {
  return failureOf(
      member, what,
      fmt::format("timed out after {:g} s; a peer is dead or late, or the "
                  "timeout is too short",
                  std::chrono::duration<double>(member.timeout).count()));
}

} // namespace

NcclGroups::NcclGroups(const Gpu &gpu, Streams &streams,
                       std::function<void()> destroyGraphs)
    : gpu(gpu), streams(streams), destroyGraphs(std::move(destroyGraphs)),
      backlog(gpu, streams) {}

void NcclGroups::join(Membership &member, const ncclUniqueId &id) {
  Gpu::Scope scope(gpu);
  member.alarm = Alarm::forGroup({id.internal, sizeof id.internal});
  members.push_back(&member);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  try {
    complete(member, "joining",
             api.commInitRankConfig(&member.comm, member.size, id, member.rank,
                                    &config));
  } catch (const std::exception &error) {
    // After an interrupt too: its owner will not call leave().
    abort(error.what());
    throw;
  }
}

void NcclGroups::borrow(Membership &member) {
  member.comm = static_cast<ncclComm_t>(*member.lender);
  int rank = 0, size = 0;
  for (ncclResult_t result : {api.commUserRank(member.comm, &rank),
                              api.commCount(member.comm, &size)})
    if (result != ncclSuccess)
      throw Error("{}", failureOf(member, "borrowing", describe(result)));
  if (std::cmp_not_equal(rank, member.rank) ||
      std::cmp_not_equal(size, member.size))
    throw Error("the communicator given for {} is that of rank {} of {}",
                member.name, rank, size);
  member.alarm = std::make_shared<Alarm>();
  members.push_back(&member);
}

void NcclGroups::leave(Membership &member) noexcept {
  if (member.failure)
    return;
  try {
    Gpu::Scope scope(gpu);
    pollUntil([&] {
      backlog.update();
      if (!backlog.empty())
        poll();
      return backlog.empty();
    });
    // NCCL waits for every graph that holds its work to be destroyed.
    destroyGraphs();
    if (!member.lender)
      complete(member, "leaving", api.commFinalize(member.comm));
    std::erase(members, &member);
    if (!member.lender)
      api.commDestroy(member.comm);
  } catch (const std::exception &error) {
    abort(error.what());
  }
}

void NcclGroups::issue(Membership &member, std::string_view what,
                       fb::Stream stream,
                       const std::function<ncclResult_t(CUstream)> &calls) {
  streams.runCollective(stream, [&](CUstream cudaStream) {
    ncclResult_t result = api.groupStart();
    if (!isFailure(result)) {
      result = calls(cudaStream);
      // The group has to end even after a failure.
      if (ncclResult_t ended = api.groupEnd(); !isFailure(result))
        result = ended;
    }
    // Until then the kernel may not be on the stream.
    complete(member, what, result);
  });
  watch(stream);
}

void NcclGroups::watch(fb::Stream stream) {
  // A captured collective is watched as part of its graph's launch.
  if (members.empty() || streams.capturing())
    return;
  pollUntil([&] {
    if (backlog.full())
      poll();
    return !backlog.full();
  });
  backlog.mark(stream);
}

void NcclGroups::poll() {
  Gpu::Scope scope(gpu);
  // Events may not be queried during a capture.
  Clock::duration stalled =
      streams.capturing() ? Clock::duration() : backlog.update();
  for (const Membership *member : members) {
    inProgress(*member, "a queued collective");
    if (stalled > member->timeout)
      fail(timeoutOf(*member, "waiting for queued work"));
  }
}

void NcclGroups::complete(Membership &member, std::string_view what,
                          ncclResult_t result) {
  if (isFailure(result))
    fail(failureOf(member, what, describe(result)));
  if (result == ncclSuccess)
    return;
  Clock::time_point start = Clock::now();
  pollUntil([&] {
    if (!inProgress(member, what))
      return true;
    if (Clock::now() - start > member.timeout)
      fail(timeoutOf(member, what));
    return false;
  });
}

bool NcclGroups::inProgress(const Membership &member, std::string_view what) {
  ncclResult_t state = ncclSuccess;
  if (ncclResult_t result = api.commGetAsyncError(member.comm, &state);
      isFailure(result))
    state = result;
  // The alarm is raised before NCCL can see the abort, and it names the cause.
  if (std::optional<std::string> reason = member.alarm->reason())
    fail(*reason);
  if (isFailure(state))
    fail(failureOf(member, what, describe(state)));
  return state == ncclInProgress;
}

void NcclGroups::fail(const std::string &reason) {
  abort(reason);
  throw Error("{}", reason);
}

void NcclGroups::abort(const std::string &reason) noexcept {
  if (members.empty())
    return;
  for (Membership *member : members) {
    member->failure = reason;
    member->alarm->raise(reason);
    if (member->lender)
      *member->lender = nullptr;
  }
  // An abort, too, waits for the graphs. Grouping the aborts tells all kernels
  // to stop before the first wait begins.
  destroyGraphs();
  gpu.withoutThrowing([&] {
    api.groupStart();
    for (Membership *member : members)
      if (member->comm)
        api.commAbort(member->comm);
    api.groupEnd();
  });
  members.clear();
  backlog.clear();
}

} // namespace fp8::rt::cuda
