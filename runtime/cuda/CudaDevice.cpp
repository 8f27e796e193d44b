//===- CudaDevice.cpp - A rank's GPU --------------------------------------===//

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

CudaDevice::CudaDevice(const fb::Program &program, const CudaOptions &options)
    : gpu(options.ordinal), streams(gpu, static_cast<CUstream>(options.stream)),
      kernels(gpu, program, streams.compute()), useGraphs(options.graphs),
      graphs(gpu, streams) {}

CudaDevice::~CudaDevice() { drainQuietly(); }

Buffer CudaDevice::allocate(size_t bytes) {
  Buffer buffer = gpu.allocate(bytes);
  // Queued work may still use the memory, and freeing waits for the GPU.
  auto drainAndFree = [this, free = buffer.get_deleter()](std::byte *memory) {
    drainQuietly();
    free(memory);
  };
  return {buffer.release(), drainAndFree};
}

std::unique_ptr<MatmulPlan> CudaDevice::plan(const fb::Matmul &matmul) {
  if (!matmuls)
    matmuls.emplace(gpu, streams);
  return matmuls->plan(matmul);
}

std::unique_ptr<AttentionPlan> CudaDevice::plan(const fb::Attention &) {
  throw Error("a GPU cannot run an Attention step, which is for the CPU");
}

std::unique_ptr<Event> CudaDevice::createEvent() {
  return std::make_unique<CudaEvent>(gpu, streams);
}

NcclGroups &CudaDevice::ncclGroups() {
  if (!groups)
    groups.emplace(gpu, streams, graphs);
  return *groups;
}

// A copy to or from pageable memory may block until its stream is idle, and one
// with pinned memory returns before it is done: hence a drain on either side.

void CudaDevice::upload(void *to, const void *from, size_t bytes) {
  if (bytes == 0)
    return;
  Gpu::Scope scope(gpu);
  drain();
  check(driver().memcpyHtoDAsync(toDevicePointer(to), from, bytes,
                                 streams.compute()),
        "copy to the GPU");
  drain();
}

void CudaDevice::download(void *to, const void *from, size_t bytes) {
  if (bytes == 0)
    return;
  Gpu::Scope scope(gpu);
  drain();
  check(driver().memcpyDtoHAsync(to, toDevicePointer(from), bytes,
                                 streams.compute()),
        "copy from the GPU");
  drain();
}

void CudaDevice::launch(unsigned kernel, std::span<void *const> args) {
  kernels.launch(kernel, args, streams.compute());
}

void CudaDevice::pack(const fb::PackMatrix &, const void *, void *) {
  throw Error("a GPU cannot run a PackMatrix step, which is for the CPU");
}

void CudaDevice::copy(void *to, const void *from, size_t bytes) {
  if (bytes == 0)
    return;
  Gpu::Scope scope(gpu);
  check(driver().memcpyDtoDAsync(toDevicePointer(to), toDevicePointer(from),
                                 bytes, streams.compute()),
        "copy within the GPU");
}

void CudaDevice::replay(uint64_t key, const std::function<void()> &enqueue) {
  if (useGraphs)
    graphs.replay(key, enqueue);
  else
    streams.run(enqueue);
  if (groups)
    groups->watch(fb::Stream::Compute);
}

void CudaDevice::synchronize(const std::function<void()> &poll) {
  pollUntil([&] {
    // Poll last: a collective that fails may leave its stream idle.
    bool idle = streams.idle();
    poll();
    if (groups)
      groups->poll();
    return idle;
  });
}

void CudaDevice::drain() {
  synchronize([] {});
}

void CudaDevice::drainQuietly() noexcept {
  try {
    drain();
  } catch (const std::exception &error) {
    // After a fault on the GPU, peers would wait for this rank in vain.
    if (groups)
      groups->abort(error.what());
  }
}

} // namespace fp8::rt::cuda

std::unique_ptr<fp8::rt::Device>
fp8::rt::createCudaDevice(const fb::Program &program,
                          const CudaOptions &options) {
  return std::make_unique<cuda::CudaDevice>(program, options);
}
