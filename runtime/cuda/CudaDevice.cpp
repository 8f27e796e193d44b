//===- CudaDevice.cpp - One program on a rank's GPU -----------------------===//

#include "cuda/CudaDevice.h"

#include "support/Error.h"

namespace fp8::rt::cuda {
namespace {

class CudaEvent final : public Event {
public:
  CudaEvent(const Gpu &gpu, const Streams &streams)
      : streams(streams), event(gpu.createEvent()) {}

  void record(fb::Stream stream) override {
    streams.record(event.get(), stream);
  }
  void await(fb::Stream stream) override { streams.await(event.get(), stream); }

private:
  const Streams &streams;
  Owned<CUevent> event;
};

} // namespace

CudaDevice::CudaDevice(const fb::Program &program,
                       std::shared_ptr<Context> shared)
    : context(std::move(shared)), gpu(context->gpu), streams(context->streams),
      kernels(gpu, program, streams.compute()), graphs(gpu, streams) {
  context->graphs.insert(&graphs);
}

CudaDevice::~CudaDevice() {
  context->drainQuietly();
  context->graphs.erase(&graphs);
}

Buffer CudaDevice::allocate(size_t bytes) { return context->allocate(bytes); }

std::unique_ptr<MatmulPlan> CudaDevice::plan(const fb::Matmul &matmul) {
  return context->matmuls().plan(matmul);
}

std::unique_ptr<AttentionPlan> CudaDevice::plan(const fb::Attention &step) {
  return context->attentions().plan(step, /*isGradient=*/false);
}

std::unique_ptr<AttentionPlan>
CudaDevice::plan(const fb::AttentionGradient &step) {
  return context->attentions().plan(*step.attention(), /*isGradient=*/true);
}

std::unique_ptr<Event> CudaDevice::createEvent() {
  return std::make_unique<CudaEvent>(gpu, streams);
}

// A copy to or from pageable memory may block until its stream is idle, and one
// with pinned memory returns before it is done: hence a drain on either side.

void CudaDevice::upload(void *to, const void *from, size_t bytes) {
  context->upload(to, from, bytes);
}

void CudaDevice::download(void *to, const void *from, size_t bytes) {
  context->download(to, from, bytes);
}

void CudaDevice::launch(unsigned kernel, std::span<void *const> args) {
  kernels.launch(kernel, args, streams.compute());
}

void CudaDevice::pack(const fb::PackMatrix &, const void *, void *) {
  throw Error("a GPU cannot run a PackMatrix step, which is for the CPU");
}

void CudaDevice::copy(void *to, const void *from, size_t bytes) {
  unsigned here = context->ordinal();
  context->copy({to, here}, {from, here}, bytes, 1);
}

void CudaDevice::replay(uint64_t key, const std::function<void()> &enqueue) {
  if (context->options.graphs)
    graphs.replay(key, enqueue);
  else
    streams.run(enqueue);
  context->watchCall();
}

void CudaDevice::synchronize(const std::function<void()> &poll) {
  context->synchronize(poll);
}

} // namespace fp8::rt::cuda

std::unique_ptr<fp8::rt::Device>
fp8::rt::createCudaDevice(const fb::Program &program,
                          const std::shared_ptr<Accelerator> &gpu) {
  return std::make_unique<cuda::CudaDevice>(
      program, std::static_pointer_cast<cuda::Context>(gpu));
}
