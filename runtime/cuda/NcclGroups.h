//===- NcclGroups.h - The NCCL groups that one rank is in -------*- C++ -*-===//

#ifndef FP8RT_CUDA_NCCLGROUPS_H
#define FP8RT_CUDA_NCCLGROUPS_H

#include "cuda/Alarm.h"
#include "cuda/Backlog.h"
#include "cuda/Nccl.h"

#include <vector>

namespace fp8::rt::cuda {

/// A rank's place in one group.
struct Membership {
  /// For messages: "rank 1 of 2 in NCCL group 'tp'".
  std::string name;
  unsigned rank, size;
  std::chrono::milliseconds timeout;
  /// Where its owner holds `comm`, if that is not ours to destroy.
  void **lender = nullptr;
  ncclComm_t comm = nullptr;
  std::shared_ptr<Alarm> alarm;
  /// Why `comm` was aborted, once it has been.
  std::optional<std::string> failure;
};

/// Keeps all of a rank's NCCL work under a deadline. NCCL has none of its own,
/// so communicators are non-blocking and every wait for one polls.
///
/// A rank's groups fail together. They share streams, so a kernel of one can be
/// stuck behind a kernel of another, and aborting either waits for both.
class NcclGroups {
public:
  /// `destroyGraphs` covers all that may hold a collective, and never throws.
  NcclGroups(const Gpu &gpu, Streams &streams,
             std::function<void()> destroyGraphs);

  /// `member` stays where it is until leave().
  void join(Membership &member, const ncclUniqueId &id);
  /// The same for a communicator that has a lender.
  void borrow(Membership &member);
  /// Lets queued work finish first, or aborts if it does not.
  void leave(Membership &member) noexcept;

  /// Queues the NCCL calls that `calls` makes as one operation. `what` names it
  /// in messages.
  void issue(Membership &member, std::string_view what, fb::Stream stream,
             const std::function<ncclResult_t(CUstream)> &calls);

  /// Puts the work now on `stream` under the deadline. If the host is too far
  /// ahead of the GPU it waits here, where it can time out, rather than in a
  /// driver whose queue is full.
  void watch(fb::Stream stream);

  /// Aborts and throws if a group has failed, or queued work is overdue.
  void poll();

  void abort(const std::string &reason) noexcept;

private:
  /// Waits until the non-blocking call that returned `result` has taken effect.
  void complete(Membership &member, std::string_view what, ncclResult_t result);
  /// Whether NCCL is still busy with the last call. Fails on any error.
  bool inProgress(const Membership &member, std::string_view what);
  [[noreturn]] void fail(const std::string &reason);

  const Nccl &api = nccl();
  const Gpu &gpu;
  Streams &streams;
  std::function<void()> destroyGraphs;
  Backlog backlog;
  /// Those that have neither left nor been aborted.
  std::vector<Membership *> members;
};

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_NCCLGROUPS_H
