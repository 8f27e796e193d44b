//===- Context.cpp - What a rank's programs share on a GPU ----------------===//

#include "cuda/Context.h"

#include "support/Error.h"

namespace fp8::rt::cuda {

Context::Context(const CudaOptions &options)
    : options(options), gpu(options.ordinal),
      streams(gpu, static_cast<CUstream>(options.stream)) {}

Matmuls &Context::matmuls() {
  if (!cublas)
    cublas.emplace(gpu, streams);
  return *cublas;
}

Attentions &Context::attentions() {
  if (!cudnn)
    cudnn.emplace(*this);
  return *cudnn;
}

NcclGroups &Context::ncclGroups() {
  if (!groups)
    groups.emplace(gpu, streams, [this] {
      for (Graphs *each : graphs)
        each->clear();
    });
  return *groups;
}

Buffer Context::allocate(size_t bytes) {
  Buffer buffer = gpu.allocate(bytes);
  // Queued work may still use the memory, and freeing waits for the GPU.
  auto drainAndFree = [context = shared_from_this(),
                       free = buffer.get_deleter()](std::byte *memory) {
    context->drainQuietly();
    free(memory);
  };
  return {buffer.release(), drainAndFree};
}

const Gpu &Context::reach(unsigned other) {
  return other == ordinal() ? gpu
                            : peers.try_emplace(other, other).first->second;
}

/// CUDA_MEMCPY3D and CUDA_MEMCPY3D_PEER name these fields alike. A 2-D copy
/// would not do: it may refuse a pitch that is not from cuMemAllocPitch.
template <typename Copy>
static Copy describeCopy(GpuRows to, GpuRows from, size_t width, size_t rows) {
  return {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
          .srcDevice = toDevicePointer(from.data),
          .srcPitch = from.pitch,
          .srcHeight = rows,
          .dstMemoryType = CU_MEMORYTYPE_DEVICE,
          .dstDevice = toDevicePointer(to.data),
          .dstPitch = to.pitch,
          .dstHeight = rows,
          .WidthInBytes = width,
          .Height = rows,
          .Depth = 1};
}

void Context::copy(GpuRows to, GpuRows from, size_t width, size_t rows) {
  if (width == 0)
    return;
  CUcontext target = reach(to.gpu).handle(), source = reach(from.gpu).handle();
  CUdeviceptr toAddress = toDevicePointer(to.data),
              fromAddress = toDevicePointer(from.data);
  CUstream stream = streams.compute();
  Gpu::Scope scope(gpu);
  // One row is copied as plain bytes, which have no limit on their pitch.
  if (target == source && rows == 1)
    return check(
        driver().memcpyDtoDAsync(toAddress, fromAddress, width, stream),
        "copy within the GPU");
  if (target == source) {
    auto copy = describeCopy<CUDA_MEMCPY3D>(to, from, width, rows);
    return check(driver().memcpy3DAsync(&copy, stream), "copy within the GPU");
  }
  if (rows == 1)
    return check(driver().memcpyPeerAsync(toAddress, target, fromAddress,
                                          source, width, stream),
                 "copy between GPUs");
  auto copy = describeCopy<CUDA_MEMCPY3D_PEER>(to, from, width, rows);
  copy.srcContext = source;
  copy.dstContext = target;
  check(driver().memcpy3DPeerAsync(&copy, stream), "copy between GPUs");
}

void Context::upload(void *to, const void *from, size_t bytes) {
  if (bytes == 0)
    return;
  Gpu::Scope scope(gpu);
  drain();
  check(driver().memcpyHtoDAsync(toDevicePointer(to), from, bytes,
                                 streams.compute()),
        "copy to the GPU");
  drain();
}

void Context::download(void *to, const void *from, size_t bytes) {
  if (bytes == 0)
    return;
  Gpu::Scope scope(gpu);
  drain();
  check(driver().memcpyDtoHAsync(to, toDevicePointer(from), bytes,
                                 streams.compute()),
        "copy from the GPU");
  drain();
}

void Context::borrowStream(void *stream) {
  streams.borrow(static_cast<CUstream>(stream));
}

void Context::watchCall() {
  if (groups)
    groups->watch(fb::Stream::Compute);
}

void Context::synchronize(const std::function<void()> &poll) {
  pollUntil([&] {
    // Poll last: a collective that fails may leave its stream idle.
    bool idle = streams.idle();
    poll();
    if (groups)
      groups->poll();
    return idle;
  });
}

void Context::drain() {
  synchronize([] {});
}

void Context::drainQuietly() noexcept {
  try {
    drain();
  } catch (const std::exception &error) {
    // After a fault on the GPU, peers would wait for this rank in vain.
    if (groups)
      groups->abort(error.what());
  }
}

} // namespace fp8::rt::cuda

std::shared_ptr<fp8::rt::Accelerator>
fp8::rt::openGpu(const CudaOptions &options) {
  return std::make_shared<cuda::Context>(options);
}
