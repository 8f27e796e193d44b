//===- Cuda.h - The CUDA device and its NCCL communicator -------*- C++ -*-===//

#ifndef FP8RT_CUDA_CUDA_H
#define FP8RT_CUDA_CUDA_H

#include "comm/Communicator.h"
#include "comm/Store.h"
#include "executor/Device.h"

#include <chrono>

namespace fp8::rt {

struct CudaOptions {
  /// Which of the visible GPUs to use.
  unsigned ordinal = 0;
  /// The caller's CUstream, on which calls are ordered; null for our own.
  /// Never CU_STREAM_PER_THREAD, as NCCL launches from threads of its own.
  void *stream = nullptr;
  /// Off when one process drives several GPUs, which NCCL cannot capture.
  bool graphs = true;
};

/// The number of visible GPUs. Throws Error if there is none, saying why.
unsigned countCudaDevices();

std::shared_ptr<Accelerator> openGpu(const CudaOptions &options);

/// `gpu` comes from openGpu.
std::unique_ptr<Device>
createCudaDevice(const fb::Program &program,
                 const std::shared_ptr<Accelerator> &gpu);

/// Joins the group that meets under `name`; all members call this at the same
/// time. `device` comes from createCudaDevice. The result serves all devices of
/// its GPU.
std::unique_ptr<Communicator>
createNcclCommunicator(Device &device, Store &store, std::string_view name,
                       unsigned rank, unsigned size,
                       std::chrono::milliseconds timeout);

/// The same without a program. `gpu` comes from openGpu.
std::unique_ptr<Communicator>
createNcclCommunicator(const std::shared_ptr<Accelerator> &gpu, Store &store,
                       std::string_view name, unsigned rank, unsigned size,
                       std::chrono::milliseconds timeout);

/// Works over `*comm`, an ncclComm_t that stays the caller's. If a failure
/// aborts it, `*comm` becomes null.
std::unique_ptr<Communicator>
borrowNcclCommunicator(const std::shared_ptr<Accelerator> &gpu, void **comm,
                       std::string_view name, unsigned rank, unsigned size,
                       std::chrono::milliseconds timeout);

} // namespace fp8::rt

#endif // FP8RT_CUDA_CUDA_H
