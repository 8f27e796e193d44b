//===- Communicator.h - Moves bytes among a group of ranks ------*- C++ -*-===//

#ifndef FP8RT_COMM_COMMUNICATOR_H
#define FP8RT_COMM_COMMUNICATOR_H

#include "program_generated.h"

#include <cstddef>
#include <span>
#include <string_view>

namespace fp8::rt {

/// One buffer of a collective, in the memory of the rank's device. `bytes` is
/// the size of one member's piece: of the source for a gather, of the result
/// for a scatter, of each part of an all-to-all, and otherwise of the whole.
struct Transfer {
  const void *source;
  void *result;
  size_t bytes;
};

/// What goes to one member, and where its message goes. Either may be empty.
struct Messages {
  std::span<const std::byte> out;
  std::span<std::byte> in;
};

struct Reduction {
  fb::DType dtype;
  fb::Combiner combiner;
};

/// One member's end of a group. Members make the same calls in the same order,
/// as `Collective` in the schema describes them. On a CPU a call returns when
/// its result is ready, and floats are summed in member order, in at least f32.
/// On a GPU it is queued on `stream`.
///
/// A dead or late peer makes a call, or poll(), throw Error within the timeout.
class Communicator {
public:
  virtual ~Communicator() = default;

  virtual unsigned rank() const = 0;
  virtual unsigned size() const = 0;

  virtual void allReduce(std::span<const Transfer> transfers,
                         Reduction reduction, fb::Stream stream) = 0;
  virtual void reduceScatter(Transfer transfer, Reduction reduction,
                             fb::Stream stream) = 0;
  virtual void allGather(Transfer transfer, fb::Stream stream) = 0;
  virtual void allToAll(Transfer transfer, fb::Stream stream) = 0;
  /// Has an entry for each member, this one included.
  virtual void allToAllUneven(std::span<const Messages> parts,
                              fb::Stream stream) = 0;
  virtual void broadcast(Transfer transfer, unsigned root,
                         fb::Stream stream) = 0;
  virtual void send(Transfer transfer, unsigned peer, fb::Stream stream) = 0;
  virtual void recv(Transfer transfer, unsigned peer, fb::Stream stream) = 0;

  /// Throws if work that is already queued has failed.
  virtual void poll() {}

  /// Leaves the group after a failure, so that peers need not wait for the
  /// timeout. Later calls throw.
  virtual void abort(std::string_view reason) noexcept = 0;
};

} // namespace fp8::rt

#endif // FP8RT_COMM_COMMUNICATOR_H
