//===- HostCommunicator.h - Collectives on host memory ----------*- C++ -*-===//

#ifndef FP8RT_COMM_HOSTCOMMUNICATOR_H
#define FP8RT_COMM_HOSTCOMMUNICATOR_H

#include "comm/Communicator.h"
#include "support/Error.h"
#include "support/Notifier.h"

#include <memory>
#include <numeric>
#include <optional>
#include <vector>

namespace fp8::rt {

/// The members of a group that is not part of a larger one.
inline std::vector<unsigned> allRanks(unsigned size) {
  std::vector<unsigned> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

/// One rank's place in a group.
struct Membership {
  /// The members' ranks in the whole mesh, by which messages name them.
  std::vector<unsigned> ranks;
  /// Our index in `ranks`.
  unsigned position;
  Timeout timeout;
};

/// Builds every collective from one primitive, the exchange of messages, so
/// that all transports give the same bits. Its memory is fixed at the start.
class HostCommunicator : public Communicator {
public:
  unsigned rank() const final { return group.position; }
  unsigned size() const final { return group.ranks.size(); }

  void allReduce(std::span<const Transfer> transfers, Reduction reduction,
                 fb::Stream) final;
  void reduceScatter(Transfer transfer, Reduction reduction, fb::Stream) final;
  void allGather(Transfer transfer, fb::Stream) final;
  void allToAll(Transfer transfer, fb::Stream) final;
  void allToAllUneven(std::span<const Messages> parts, fb::Stream) final;
  void broadcast(Transfer transfer, unsigned root, fb::Stream) final;
  void send(Transfer transfer, unsigned peer, fb::Stream) final;
  void recv(Transfer transfer, unsigned peer, fb::Stream) final;
  void abort(std::string_view reason) noexcept final;

  /// New links among the same members, for another thread. All call it.
  virtual std::unique_ptr<HostCommunicator> duplicate() = 0;

protected:
  explicit HostCommunicator(Membership group);

  /// Sends and receives all at once. There is an entry for each member, and our
  /// own is empty. If it throws, leave() follows and must release the buffers.
  virtual void exchange(std::span<const Messages> messages) = 0;

  /// Tells the peers why we go. No exchange follows.
  virtual void leave(std::string_view reason) noexcept = 0;

  Error timedOut(unsigned peer) const;
  /// `reason` is what the peer gave to leave(); empty if it had no failure.
  Error departed(unsigned peer, std::string_view reason) const;
  bool hasLeft() const { return failure.has_value(); }

  const Membership group;

private:
  template <typename MessagesFor>
  void exchangeWithEach(MessagesFor messagesFor);

  void allReduceBatch(std::span<const Transfer> transfers, Reduction reduction);
  void allReduceLarge(Transfer transfer, Reduction reduction);
  void reducePieces(std::byte *result, std::span<const std::byte> source,
                    size_t pieceBytes, Reduction reduction);

  std::byte *window(unsigned member) const {
    return windows.get() + member * windowBytes;
  }

  /// Each member has a window, which receives its terms of a reduction.
  const size_t windowBytes;
  std::unique_ptr<std::byte[]> windows;
  std::vector<const std::byte *> terms;
  std::vector<Messages> messages;
  std::optional<std::string> failure;
};

} // namespace fp8::rt

#endif // FP8RT_COMM_HOSTCOMMUNICATOR_H
