//===- Group.h - Collectives outside any program ----------------*- C++ -*-===//

#ifndef FP8RT_GROUP_GROUP_H
#define FP8RT_GROUP_GROUP_H

#include "comm/Rendezvous.h"
#include "group/Agreement.h"
#include "group/Courier.h"

namespace fp8::rt {

/// One rank's end of a group. Ranks agree on each call over their hosts' links,
/// which also carry host memory. GPUs have links of their own.
class Group {
public:
  /// `isInterrupted` may be empty.
  Group(std::unique_ptr<Communicator> links, Timeout timeout,
        std::function<bool()> isInterrupted);

  /// Links us to the other processes.
  static std::unique_ptr<Communicator> connect(const Rendezvous &place,
                                               Timeout timeout);

  unsigned rank() const { return host->rank(); }
  unsigned size() const { return host->size(); }

  /// Runs the collective that `describe` gives. If that throws on any rank, or
  /// the ranks disagree, all throw Error and the group goes on.
  void call(const std::function<Request()> &describe);

  /// Runs `work` on the hosts' links. If it throws, the group ends.
  void useLinks(const std::function<void(Communicator &)> &work);

  const Traffic &traffic() const { return counted; }

private:
  Proposal propose(const std::function<Request()> &describe) const;
  void joinGpus(unsigned ordinal);
  uint64_t deliverOnGpu(const Request &request);

  std::unique_ptr<Communicator> host;
  Courier onHost;
  Timeout timeout;
  std::function<bool()> isInterrupted;

  // Made for the first CUDA buffer.
  std::shared_ptr<Accelerator> gpu;
  std::unique_ptr<Communicator> nccl;
  std::optional<Courier> onGpu;

  Traffic counted;
  std::optional<std::string> failure;
};

/// Throws Error if `isInterrupted` is not empty, and says so.
void checkCaller(const std::function<bool()> &isInterrupted);

} // namespace fp8::rt

#endif // FP8RT_GROUP_GROUP_H
