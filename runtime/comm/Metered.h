//===- Metered.h - Counts what a rank sends ---------------------*- C++ -*-===//

#ifndef FP8RT_COMM_METERED_H
#define FP8RT_COMM_METERED_H

#include "comm/Communicator.h"

#include <array>

namespace fp8::rt {

struct Tally {
  uint64_t calls = 0;
  /// The size of the rank's sources.
  uint64_t bytes = 0;
};

/// Indexed by fb::CollectiveKind.
using Traffic = std::array<Tally, size_t(fb::CollectiveKind::MAX) + 1>;

/// Passes each call on to another communicator, and adds it to `traffic`.
class MeteredCommunicator final : public Communicator {
public:
  MeteredCommunicator(Communicator &inner, Traffic &traffic)
      : inner(inner), traffic(traffic) {}

  unsigned rank() const override { return inner.rank(); }
  unsigned size() const override { return inner.size(); }

  void allReduce(std::span<const Transfer> transfers, Reduction reduction,
                 fb::Stream stream) override {
    size_t bytes = 0;
    for (const Transfer &transfer : transfers)
      bytes += transfer.bytes;
    count(Kind::AllReduce, bytes);
    inner.allReduce(transfers, reduction, stream);
  }

  void reduceScatter(Transfer transfer, Reduction reduction,
                     fb::Stream stream) override {
    count(Kind::ReduceScatter, transfer.bytes * size());
    inner.reduceScatter(transfer, reduction, stream);
  }

  void allGather(Transfer transfer, fb::Stream stream) override {
    count(Kind::AllGather, transfer.bytes);
    inner.allGather(transfer, stream);
  }

  void allToAll(Transfer transfer, fb::Stream stream) override {
    count(Kind::AllToAll, transfer.bytes * size());
    inner.allToAll(transfer, stream);
  }

  void allToAllUneven(std::span<const Messages> parts,
                      fb::Stream stream) override {
    size_t bytes = 0;
    for (const Messages &part : parts)
      bytes += part.out.size();
    count(Kind::AllToAll, bytes);
    inner.allToAllUneven(parts, stream);
  }

  void broadcast(Transfer transfer, unsigned root, fb::Stream stream) override {
    count(Kind::Broadcast, rank() == root ? transfer.bytes : 0);
    inner.broadcast(transfer, root, stream);
  }

  void send(Transfer transfer, unsigned peer, fb::Stream stream) override {
    count(Kind::Send, transfer.bytes);
    inner.send(transfer, peer, stream);
  }

  void recv(Transfer transfer, unsigned peer, fb::Stream stream) override {
    count(Kind::Recv, 0);
    inner.recv(transfer, peer, stream);
  }

  void poll() override { inner.poll(); }
  void abort(std::string_view reason) noexcept override { inner.abort(reason); }

private:
  using Kind = fb::CollectiveKind;

  void count(Kind kind, size_t bytes) {
    ++traffic[size_t(kind)].calls;
    traffic[size_t(kind)].bytes += bytes;
  }

  Communicator &inner;
  Traffic &traffic;
};

} // namespace fp8::rt

#endif // FP8RT_COMM_METERED_H
