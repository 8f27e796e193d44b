//===- Communicator.h - One rank's end of an NCCL group ---------*- C++ -*-===//

#ifndef FP8SIM_NCCL_COMMUNICATOR_H
#define FP8SIM_NCCL_COMMUNICATOR_H

#include "gpu/Context.h"
#include "nccl/Mailbox.h"
#include "support/Handles.h"

#include <nccl.h>

#include <atomic>
#include <functional>

namespace fp8::sim {

struct Communicator {
  Communicator(Context &context, std::string_view group, int rank, int size,
               bool blocking)
      : context(context), rank(rank), size(size), blocking(blocking),
        mailbox(group, rank) {}

  /// Starts a step that finishes once `step` returns true. A blocking
  /// communicator waits for that; any other must be polled.
  ncclResult_t begin(std::function<bool()> step);
  ncclResult_t poll();

  /// Refuses unless the last step has finished, with success.
  void requireReady() const;

  Context &context;
  const int rank, size;
  const bool blocking;
  Mailbox mailbox;
  std::atomic<ncclResult_t> status = ncclSuccess;
  std::atomic<bool> aborted = false;
  bool finalized = false;
  std::function<bool()> pending;
  /// Work holds a copy of one of these, so their use counts say what is left.
  std::shared_ptr<int> queuedWork = std::make_shared<int>();
  std::shared_ptr<int> capturedWork = std::make_shared<int>();
};

Handles<ncclComm_t, Communicator, ncclInvalidArgument> &communicators();

/// The text that ncclGetLastError gives.
void setLastError(std::string_view reason);

template <typename Body>
ncclResult_t ncclCall(Body body, const char *name = __builtin_FUNCTION()) {
  return entryPoint(name, ncclUnhandledCudaError, [&] {
    try {
      return body();
    } catch (const std::exception &error) {
      setLastError(error.what());
      throw;
    }
  });
}

} // namespace fp8::sim

#endif // FP8SIM_NCCL_COMMUNICATOR_H
