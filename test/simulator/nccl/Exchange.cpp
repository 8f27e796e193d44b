//===- Exchange.cpp - Collectives as messages between all ranks -----------===//

#include "nccl/Exchange.h"

#include "nccl/Reduction.h"

#include <cstring>

namespace fp8::sim {

namespace {

/// One run of an operation. A message's body is a piece's bytes, then the
/// flags that say which are initialized.
class Transfer {
public:
  Transfer(const Operation &operation, const Execution &execution)
      : operation(operation), comm(*operation.comm) {
    for (const Piece &piece : operation.sent) {
      View source = execution.use(piece.address, piece.bytes, Access::Read,
                                  "the send buffer");
      if (operation.reduction)
        source.requireInitialized(0, piece.bytes, "the send buffer");
      Message message{operation.subject,
                      {source.data, source.data + piece.bytes}};
      message.body.insert(message.body.end(), source.initialized,
                          source.initialized + piece.bytes);
      untaken.push_back(comm.mailbox.nextTo(piece.peer, operation.channel));
      comm.mailbox.post(untaken.back(), message);
    }
    for (const Piece &piece : operation.received)
      awaited.push_back(comm.mailbox.nextFrom(piece.peer, operation.channel));
    arrived.resize(awaited.size());
  }

  bool advance(const Execution &execution) {
    if (comm.aborted || finished)
      return true;
    for (size_t i = 0; i < awaited.size(); ++i)
      if (!arrived[i])
        arrived[i] = comm.mailbox.take(awaited[i]);
    bool complete = true;
    for (size_t i = 0; i < awaited.size(); ++i) {
      if (arrived[i])
        requireMatch(*arrived[i], operation.received[i].peer);
      complete &= arrived[i].has_value();
    }
    // NCCL has no room to buffer much, so a send also waits for its receiver.
    std::erase_if(untaken, [&](const std::string &name) {
      return comm.mailbox.wasTaken(name);
    });
    finished = complete && untaken.empty();
    if (finished)
      deliver(execution);
    return finished;
  }

private:
  void requireMatch(const Message &message, int peer) {
    if (message.subject == operation.subject)
      return;
    std::string reason = fmt::format(
        "mismatched collectives: rank {} has {}, but rank {} has {}", comm.rank,
        operation.subject, peer, message.subject);
    // The peers must find the mismatch too, even if this rank leaves first.
    for (const std::string &name : untaken)
      comm.mailbox.abandon(name);
    setLastError(reason);
    comm.status = ncclInvalidUsage;
    refuse(CUDA_ERROR_LAUNCH_FAILED, "{}", reason);
  }

  void deliver(const Execution &execution) {
    auto store = [&](const Piece &piece, const std::vector<uint8_t> &body) {
      View target = execution.use(piece.address, piece.bytes, Access::Write,
                                  "the receive buffer");
      std::copy_n(body.data(), piece.bytes, target.data);
      std::copy_n(body.data() + piece.bytes, piece.bytes, target.initialized);
    };
    if (!operation.reduction) {
      for (size_t i = 0; i < arrived.size(); ++i)
        store(operation.received[i], arrived[i]->body);
      return;
    }
    const ElementType &type = elementType(operation.type);
    const Piece &result = operation.received.front();
    std::vector<uint8_t> &total = arrived[operation.firstHop]->body;
    for (int hop = 1; hop < comm.size; ++hop)
      type.combine(*operation.reduction, total.data(),
                   arrived[(operation.firstHop + hop) % comm.size]->body.data(),
                   result.bytes / type.bytes);
    store(result, total);
  }

  const Operation &operation;
  Communicator &comm;
  std::vector<std::string> untaken, awaited;
  std::vector<std::optional<Message>> arrived;
  bool finished = false;
};

/// Each launch of a graph copies this before it has run.
struct Exchange {
  std::shared_ptr<const std::vector<Operation>> operations;
  std::vector<std::shared_ptr<int>> holds;
  std::vector<Transfer> transfers;

  bool operator()(const Execution &execution) {
    if (transfers.empty())
      for (const Operation &operation : *operations)
        if (!operation.comm->aborted)
          transfers.emplace_back(operation, execution);
    bool finished = true;
    for (Transfer &transfer : transfers)
      finished &= transfer.advance(execution);
    return finished;
  }
};

} // namespace

Work exchange(std::vector<Operation> operations, bool captured) {
  std::string label = operations.front().name;
  std::vector<std::shared_ptr<int>> holds;
  holds.reserve(operations.size());
  for (const Operation &operation : operations)
    holds.push_back(captured ? operation.comm->capturedWork
                             : operation.comm->queuedWork);
  return {label,
          Exchange{std::make_shared<const std::vector<Operation>>(
                       std::move(operations)),
                   holds},
          true};
}

} // namespace fp8::sim
