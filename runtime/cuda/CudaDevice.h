//===- CudaDevice.h - One program on a rank's GPU ---------------*- C++ -*-===//

#ifndef FP8RT_CUDA_CUDADEVICE_H
#define FP8RT_CUDA_CUDADEVICE_H

#include "cuda/Context.h"
#include "cuda/Kernels.h"

namespace fp8::rt::cuda {

class CudaDevice final : public Device {
public:
  CudaDevice(const fb::Program &program, std::shared_ptr<Context> shared);
  ~CudaDevice() override;

  Accelerator *accelerator() const override { return context.get(); }

  Buffer allocate(size_t bytes) override;
  std::unique_ptr<MatmulPlan> plan(const fb::Matmul &matmul) override;
  std::unique_ptr<AttentionPlan> plan(const fb::Attention &step) override;
  std::unique_ptr<AttentionPlan>
  plan(const fb::AttentionGradient &step) override;
  std::unique_ptr<Event> createEvent() override;

  void upload(void *to, const void *from, size_t bytes) override;
  void download(void *to, const void *from, size_t bytes) override;

  void launch(unsigned kernel, std::span<void *const> args) override;
  void pack(const fb::PackMatrix &pack, const void *from, void *to) override;
  void copy(void *to, const void *from, size_t bytes) override;

  void replay(uint64_t key, const std::function<void()> &enqueue) override;
  void synchronize(const std::function<void()> &poll) override;

  const std::shared_ptr<Context> context;

private:
  const Gpu &gpu;
  Streams &streams;
  Kernels kernels;
  Graphs graphs;
};

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_CUDADEVICE_H
