//===- Courier.h - Carries out a collective on one device -------*- C++ -*-===//

#ifndef FP8RT_GROUP_COURIER_H
#define FP8RT_GROUP_COURIER_H

#include "comm/Metered.h"
#include "group/Request.h"

namespace fp8::rt {

/// Packs what a rank sends into messages, has a communicator move their bytes,
/// and unpacks or combines what comes. Its buffers grow to the largest call.
class Courier {
public:
  /// Both work on the same device.
  Courier(std::unique_ptr<Codec> codec, Communicator &inner)
      : codec(std::move(codec)), links(inner, traffic) {}
  Courier(const Courier &) = delete;

  /// All ranks have agreed on the request. Returns the bytes that we sent.
  uint64_t deliver(const Request &request);

  void synchronize(const std::function<void()> &poll) {
    codec->synchronize(poll);
  }

private:
  using Pieces = std::span<const Values>;

  struct Scratch {
    Buffer memory;
    size_t bytes = 0;
  };

  void allReduce(Values values, fp8rt_reduction reduction);
  void broadcast(Values values, unsigned root);
  /// Returns the stride of the messages in `incoming`.
  size_t gather(Values ours, size_t longest);
  void allGather(Values ours, Pieces results);
  /// Leaves the messages back to back in `incoming`.
  void exchange(Pieces sent, Pieces received);
  void allToAll(Pieces sent, Pieces received);
  void reduceScatter(Pieces sent, Values result, fp8rt_reduction reduction);

  size_t messageBytes(size_t count) const;
  void pack(std::byte *message, Values values);
  void unpack(Values values, const std::byte *message);
  /// Combines a message from each rank, which lie back to back in `incoming`.
  void reduce(Values result, fp8rt_reduction reduction);
  std::byte *reserve(Scratch &scratch, size_t bytes);

  std::unique_ptr<Codec> codec;
  Traffic traffic;
  MeteredCommunicator links;
  Scratch outgoing, incoming, partial;
  /// Of the current request.
  fp8rt_dtype wire = FP8RT_F32;
  bool narrows = false;
};

} // namespace fp8::rt

#endif // FP8RT_GROUP_COURIER_H
