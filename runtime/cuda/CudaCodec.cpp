//===- CudaCodec.cpp - Makes and reads messages on a GPU ------------------===//

#include "cuda/Context.h"
#include "cuda/Kernels.h"
#include "group/Codec.h"
#include "support/Checked.h"

#include <array>

namespace fp8::rt::cuda {
namespace {

constexpr char ptx[] =
#include "WireKernels.inc"
    ;

/// What the build compiles WireKernels.cu for.
constexpr unsigned leastArchitecture = 89;
constexpr unsigned threadsPerBlock = 256;
/// Enough to fill any GPU. Beyond that, each thread takes more elements.
constexpr uint64_t mostBlocks = 2048;

class CudaCodec final : public Codec {
public:
  explicit CudaCodec(std::shared_ptr<Context> shared)
      : context(std::move(shared)), gpu(context->gpu) {
    if (gpu.architecture() < leastArchitecture)
      throw Error("collectives on a GPU need sm_{} or later, but this is {}",
                  leastArchitecture, gpu.name());
    Gpu::Scope scope(gpu);
    module = compilePtx(gpu, ptx);
    amaxKernel = find("wire_amax");
    narrowKernel = find("wire_narrow");
    widenKernel = find("wire_widen");
    amax = gpu.allocate(sizeof(float));
  }

  ~CudaCodec() override { context->drainQuietly(); }

  Buffer allocate(size_t bytes) override { return context->allocate(bytes); }

  void copy(void *to, const void *from, size_t bytes) override {
    unsigned here = context->ordinal();
    context->copy({to, here}, {from, here}, bytes, 1);
  }

  void narrow(std::byte *message, fp8rt_dtype wire, Values values) override {
    Gpu::Scope scope(gpu);
    if (isScaled(wire)) {
      check(driver().memsetD8Async(toDevicePointer(amax.get()), 0,
                                   sizeof(float), context->streams.compute()),
            "clear an amax");
      launch(amaxKernel, values, amax.get());
    }
    launch(narrowKernel, values, amax.get(), message, wire);
  }

  void widen(Values result, Terms terms) override {
    Gpu::Scope scope(gpu);
    launch(widenKernel, result, terms.first, terms.wire, terms.count,
           terms.stride, terms.reduction);
  }

  void synchronize(const std::function<void()> &poll) override {
    context->synchronize(poll);
  }

private:
  CUfunction find(const char *name) const {
    CUfunction function = nullptr;
    check(driver().moduleGetFunction(&function, module.get(), name),
          fmt::format("find kernel '{}'", name));
    return function;
  }

  /// Every kernel's parameters start with the fields of `values`.
  template <typename... Rest>
  void launch(CUfunction kernel, Values values, Rest... rest) {
    auto parameters = std::to_array<void *>(
        {&values.data, &values.dtype, &values.count, &rest...});
    uint64_t blocks =
        std::min(divideUp(values.count, threadsPerBlock), mostBlocks);
    check(driver().launchKernel(kernel, blocks, 1, 1, threadsPerBlock, 1, 1,
                                /*sharedMemBytes=*/0,
                                context->streams.compute(), parameters.data(),
                                nullptr),
          "launch a collective's kernel");
  }

  std::shared_ptr<Context> context;
  const Gpu &gpu;
  Owned<CUmodule> module;
  CUfunction amaxKernel, narrowKernel, widenKernel;
  Buffer amax;
};

} // namespace
} // namespace fp8::rt::cuda

std::unique_ptr<fp8::rt::Codec>
fp8::rt::createCudaCodec(const std::shared_ptr<Accelerator> &gpu) {
  return std::make_unique<cuda::CudaCodec>(
      std::static_pointer_cast<cuda::Context>(gpu));
}
