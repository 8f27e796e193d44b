//===- Nccl.h - NCCL's entry points -----------------------------*- C++ -*-===//

#ifndef FP8RT_CUDA_NCCL_H
#define FP8RT_CUDA_NCCL_H

#include <nccl.h>

#include <string>

#define FP8RT_NCCL_FUNCTIONS(X)                                                \
  X(allGather, ncclAllGather)                                                  \
  X(allReduce, ncclAllReduce)                                                  \
  X(allToAll, ncclAlltoAll)                                                    \
  X(broadcast, ncclBroadcast)                                                  \
  X(commAbort, ncclCommAbort)                                                  \
  X(commCount, ncclCommCount)                                                  \
  X(commDestroy, ncclCommDestroy)                                              \
  X(commFinalize, ncclCommFinalize)                                            \
  X(commGetAsyncError, ncclCommGetAsyncError)                                  \
  X(commInitRankConfig, ncclCommInitRankConfig)                                \
  X(commUserRank, ncclCommUserRank)                                            \
  X(getErrorString, ncclGetErrorString)                                        \
  X(getLastError, ncclGetLastError)                                            \
  X(getUniqueId, ncclGetUniqueId)                                              \
  X(groupEnd, ncclGroupEnd)                                                    \
  X(groupStart, ncclGroupStart)                                                \
  X(recv, ncclRecv)                                                            \
  X(reduceScatter, ncclReduceScatter)                                          \
  X(send, ncclSend)

namespace fp8::rt::cuda {

struct Nccl {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `member` is a declarator.
#define FP8RT_DECLARE(member, name) decltype(&(name)) member;
  FP8RT_NCCL_FUNCTIONS(FP8RT_DECLARE)
#undef FP8RT_DECLARE
};

/// Loads the library on first use. Throws Error if it is missing or too old.
const Nccl &nccl();

inline bool isFailure(ncclResult_t result) {
  return result != ncclSuccess && result != ncclInProgress;
}

/// The result's meaning, and NCCL's latest warning, which tends to say more.
std::string describe(ncclResult_t result);

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_NCCL_H
