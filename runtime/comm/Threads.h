//===- Threads.h - Ranks as threads of one process --------------*- C++ -*-===//

#ifndef FP8RT_COMM_THREADS_H
#define FP8RT_COMM_THREADS_H

#include "comm/HostCommunicator.h"

namespace fp8::rt {

/// Makes a whole group: one communicator for each of `ranks`, in order.
std::vector<std::unique_ptr<Communicator>>
createThreadCommunicators(const std::vector<unsigned> &ranks, Timeout timeout);

} // namespace fp8::rt

#endif // FP8RT_COMM_THREADS_H
