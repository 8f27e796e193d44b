//===- Collectives.cpp - NCCL's collectives and groups --------------------===//

#include "gpu/Stream.h"
#include "nccl/Exchange.h"
#include "nccl/Reduction.h"

using namespace fp8::sim;

namespace {

struct Call {
  Operation operation;
  CUstream stream;
};

struct Group {
  int depth = 0;
  bool failed = false;
  std::vector<Call> calls;
};

thread_local Group group;

/// The arguments that all calls have.
struct Arguments {
  size_t count;
  ncclDataType_t type;
  ncclComm_t comm;
  cudaStream_t stream;
};

/// Equal pieces, one for each rank, or one piece that all ranks share.
struct Buffer {
  const void *start;
  int pieces;
};

} // namespace

static CUdeviceptr addressOf(const void *pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

/// Puts one GPU's calls on a stream. A group orders all its streams together.
static void launch(const std::vector<Call> &calls) {
  Context &context = calls.front().operation.comm->context;
  Stream &first = streamIn(calls.front().stream, context);
  bool captured = first.captureStatus() != CU_STREAM_CAPTURE_STATUS_NONE;
  std::vector<Operation> operations;
  Event event{context};
  for (const Call &call : calls) {
    operations.push_back(call.operation);
    streamIn(call.stream, context).record(event);
    first.await(event);
  }
  first.enqueue(exchange(std::move(operations), captured));
  first.record(event);
  for (const Call &call : calls)
    streamIn(call.stream, context).await(event);
}

static ncclResult_t endGroup() {
  Group ended = std::exchange(group, {});
  require(!ended.failed, ncclInvalidUsage, "a call in the group failed");
  std::map<Context *, std::vector<Call>> callsByGpu;
  for (Call &call : ended.calls)
    callsByGpu[&call.operation.comm->context].push_back(std::move(call));

  ncclResult_t result = ncclSuccess;
  for (const auto &[context, calls] : callsByGpu) {
    // Nothing reaches the stream before the second poll, so that a caller who
    // polls once, or never, is found out.
    auto polls = std::make_shared<int>(0);
    bool blocking = calls.front().operation.comm->blocking;
    auto step = [calls, polls, due = blocking ? 1 : 2] {
      if (++*polls == due)
        launch(calls);
      return *polls >= due;
    };
    for (const Call &call : calls)
      result = std::max(result, call.operation.comm->begin(step));
  }
  return result;
}

/// Checks the common arguments, lets `describe` fill the operation in, given
/// the size of a piece, and adds it to the thread's group.
template <typename Describe>
static ncclResult_t submit(Arguments arguments, Describe describe,
                           const char *name = __builtin_FUNCTION()) {
  auto body = [&] {
    bool failedBefore = std::exchange(group.failed, group.depth > 0);
    Operation operation{communicators().share(arguments.comm), name,
                        Channel::Collective};
    Communicator &comm = *operation.comm;
    comm.requireReady();
    streamIn(arguments.stream, comm.context);
    const ElementType &type = elementType(operation.type = arguments.type);
    operation.subject =
        fmt::format("{} of {} {}", name, arguments.count, type.name);
    describe(operation, comm, arguments.count * type.bytes);
    for (const auto *pieces : {&operation.sent, &operation.received})
      for (const Piece &piece : *pieces)
        require(comm.context.memory.from(piece.address).bytes >= piece.bytes &&
                    piece.address % type.bytes == 0,
                ncclInvalidArgument,
                "the {} bytes at {:#x} are not aligned memory of GPU {}",
                piece.bytes, piece.address, comm.context.gpu);
    group.failed = failedBefore;

    if (arguments.count != 0 || operation.channel == Channel::PointToPoint)
      group.calls.push_back({std::move(operation), arguments.stream});
    count(Counter::Collectives);
    return group.depth == 0 ? endGroup() : ncclSuccess;
  };
  return ncclCall(body, name);
}

/// Exchanges a piece with every rank. The buffers may overlap only if the one
/// with fewer pieces is this rank's piece of the other.
static void exchangeWithAll(Operation &operation, Buffer from, Buffer to,
                            size_t bytes) {
  const Communicator &comm = *operation.comm;
  auto piece = [&](Buffer buffer, int peer) -> Piece {
    return {peer, addressOf(buffer.start) + peer % buffer.pieces * bytes,
            bytes};
  };
  for (int peer = 0; peer < comm.size; ++peer) {
    operation.sent.push_back(piece(from, peer));
    operation.received.push_back(piece(to, peer));
  }
  CUdeviceptr source = addressOf(from.start), result = addressOf(to.start);
  bool apart = source + from.pieces * bytes <= result ||
               result + to.pieces * bytes <= source;
  bool inPlace = std::min(from.pieces, to.pieces) == 1 &&
                 piece(from, comm.rank).address == piece(to, comm.rank).address;
  require(apart || inPlace, ncclInvalidArgument,
          "the buffers overlap, and not as an in-place call lays them out");
}

static void reduceWith(Operation &operation, ncclRedOp_t op, int firstHop) {
  bool fp8 =
      operation.type == ncclFloat8e4m3 || operation.type == ncclFloat8e5m2;
  require(!fp8 || operation.comm->context.chip.capability >= 90,
          ncclInvalidArgument, "fp8 reductions need sm_90");
  operation.subject += fmt::format(" by {}", operatorName(op));
  operation.reduction = op;
  operation.firstHop = firstHop % operation.comm->size;
}

static void requirePeer(const Communicator &comm, int peer) {
  require(0 <= peer && peer < comm.size, ncclInvalidArgument,
          "there is no rank {} among {}", peer, comm.size);
}

static void pairWith(Operation &operation, int peer, size_t count) {
  requirePeer(*operation.comm, peer);
  operation.channel = Channel::PointToPoint;
  operation.subject = fmt::format("a transfer of {} {}", count,
                                  elementType(operation.type).name);
}

ncclResult_t ncclGroupStart() {
  return ncclCall([] { ++group.depth; });
}

ncclResult_t ncclGroupEnd() {
  return ncclCall([] {
    require(group.depth > 0, ncclInvalidUsage, "no group was started");
    return --group.depth == 0 ? endGroup() : ncclSuccess;
  });
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count,
                           ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t handle, cudaStream_t stream) {
  return submit({count, type, handle, stream},
                [&](Operation &operation, Communicator &, size_t bytes) {
                  reduceWith(operation, op, 1);
                  exchangeWithAll(operation, {from, 1}, {to, 1}, bytes);
                });
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count,
                               ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t handle, cudaStream_t stream) {
  return submit({count, type, handle, stream},
                [&](Operation &operation, Communicator &comm, size_t bytes) {
                  reduceWith(operation, op, comm.rank + 1);
                  exchangeWithAll(operation, {from, comm.size}, {to, 1}, bytes);
                });
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count,
                           ncclDataType_t type, ncclComm_t handle,
                           cudaStream_t stream) {
  return submit({count, type, handle, stream},
                [&](Operation &operation, Communicator &comm, size_t bytes) {
                  exchangeWithAll(operation, {from, 1}, {to, comm.size}, bytes);
                });
}

ncclResult_t ncclAlltoAll(const void *from, void *to, size_t count,
                          ncclDataType_t type, ncclComm_t handle,
                          cudaStream_t stream) {
  return submit({count, type, handle, stream},
                [&](Operation &operation, Communicator &comm, size_t bytes) {
                  exchangeWithAll(operation, {from, comm.size}, {to, comm.size},
                                  bytes);
                });
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t count,
                           ncclDataType_t type, int root, ncclComm_t handle,
                           cudaStream_t stream) {
  return submit({count, type, handle, stream},
                [&](Operation &operation, Communicator &comm, size_t bytes) {
                  requirePeer(comm, root);
                  operation.subject += fmt::format(" from rank {}", root);
                  exchangeWithAll(operation, {comm.rank == root ? from : to, 1},
                                  {to, 1}, bytes);
                  // The other ranks' pieces are empty, and only carry the
                  // subject.
                  for (int peer = 0; peer < comm.size; ++peer) {
                    operation.sent[peer].bytes = comm.rank == root ? bytes : 0;
                    operation.received[peer].bytes = peer == root ? bytes : 0;
                  }
                });
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type,
                      int peer, ncclComm_t handle, cudaStream_t stream) {
  return submit({count, type, handle, stream},
                [&](Operation &operation, Communicator &, size_t bytes) {
                  pairWith(operation, peer, count);
                  operation.sent = {{peer, addressOf(from), bytes}};
                });
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  return submit({count, type, handle, stream},
                [&](Operation &operation, Communicator &, size_t bytes) {
                  pairWith(operation, peer, count);
                  operation.received = {{peer, addressOf(to), bytes}};
                });
}
