//===- Exchange.h - Collectives as messages between all ranks ---*- C++ -*-===//

#ifndef FP8SIM_NCCL_EXCHANGE_H
#define FP8SIM_NCCL_EXCHANGE_H

#include "gpu/Scheduler.h"
#include "nccl/Communicator.h"

namespace fp8::sim {

/// A range of device memory that goes to, or comes from, one peer.
struct Piece {
  int peer;
  CUdeviceptr address;
  size_t bytes;
};

/// Every call is pieces sent and pieces received. A reduction receives all its
/// pieces at one address, and combines them.
struct Operation {
  std::shared_ptr<Communicator> comm;
  const char *name;
  Channel channel;
  /// The arguments on which the ranks must agree, in words.
  std::string subject;
  std::vector<Piece> sent, received;
  ncclDataType_t type;
  std::optional<ncclRedOp_t> reduction;
  /// The rank from which the reduction starts around the ring.
  int firstHop = 0;
};

/// Work that does `operations` together, as a group's one kernel does. It ends
/// when every peer has done its part, or the communicator is aborted.
Work exchange(std::vector<Operation> operations, bool captured);

} // namespace fp8::sim

#endif // FP8SIM_NCCL_EXCHANGE_H
