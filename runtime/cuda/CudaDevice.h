//===- CudaDevice.h - A rank's GPU ------------------------------*- C++ -*-===//

#ifndef FP8RT_CUDA_CUDADEVICE_H
#define FP8RT_CUDA_CUDADEVICE_H

#include "cuda/Cuda.h"
#include "cuda/Kernels.h"
#include "cuda/Matmuls.h"
#include "cuda/NcclGroups.h"

namespace fp8::rt::cuda {

/// The host never blocks in the driver behind a collective, which a dead peer
/// would make last for ever. It first polls until the streams are idle.
class CudaDevice final : public Device {
public:
  CudaDevice(const fb::Program &program, const CudaOptions &options);
  ~CudaDevice() override;

  Buffer allocate(size_t bytes) override;
  std::unique_ptr<MatmulPlan> plan(const fb::Matmul &matmul) override;
  std::unique_ptr<AttentionPlan> plan(const fb::Attention &step) override;
  std::unique_ptr<Event> createEvent() override;

  void upload(void *to, const void *from, size_t bytes) override;
  void download(void *to, const void *from, size_t bytes) override;

  void launch(unsigned kernel, std::span<void *const> args) override;
  void pack(const fb::PackMatrix &pack, const void *from, void *to) override;
  void copy(void *to, const void *from, size_t bytes) override;

  void replay(uint64_t key, const std::function<void()> &enqueue) override;
  void synchronize(const std::function<void()> &poll) override;

  /// Loads NCCL on first use.
  NcclGroups &ncclGroups();

private:
  void drain();
  /// For clean-ups, which go ahead whatever has failed.
  void drainQuietly() noexcept;

  Gpu gpu;
  Streams streams;
  Kernels kernels;
  /// Made on first use, so that a program loads only the libraries it needs.
  std::optional<Matmuls> matmuls;
  bool useGraphs;
  Graphs graphs;
  std::optional<NcclGroups> groups;
};

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_CUDADEVICE_H
