//===- Gpu.h - One GPU's context and resources ------------------*- C++ -*-===//

#ifndef FP8RT_CUDA_GPU_H
#define FP8RT_CUDA_GPU_H

#include "cuda/Driver.h"
#include "executor/Device.h"

namespace fp8::rt::cuda {

/// Owns a vendor's handle, such as a CUstream.
template <typename Handle>
using Owned =
    std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;

/// Holds a GPU's primary context, which the CUDA runtime, and so NCCL and
/// PyTorch, use too. It outlives all that it hands out.
class Gpu {
public:
  /// Makes the context current, and later puts back the thread's own. Every
  /// call into NVIDIA's libraries happens within one.
  class Scope {
  public:
    explicit Scope(const Gpu &gpu);
    Scope(const Scope &) = delete;
    ~Scope();
  };

  explicit Gpu(unsigned ordinal);
  Gpu(const Gpu &) = delete;
  ~Gpu();

  /// For messages: "GPU 0 (NVIDIA H100, sm_90)".
  const std::string &name() const { return description; }
  /// 90 for sm_90.
  unsigned architecture() const { return computeCapability; }

  CUcontext handle() const { return context; }

  Buffer allocate(size_t bytes) const;
  Owned<CUevent> createEvent(unsigned flags = CU_EVENT_DISABLE_TIMING) const;

  /// `destroy` will run with the context current, on whichever thread.
  template <typename Handle, typename Destroy>
  Owned<Handle> own(Handle handle, Destroy destroy) const {
    return {handle, [this, destroy](Handle owned) {
              withoutThrowing([&] { destroy(owned); });
            }};
  }

  /// Runs a clean-up with the context current. A context that cannot be made
  /// current has lost its resources already.
  template <typename CleanUp>
  void withoutThrowing(const CleanUp &cleanUp) const noexcept {
    if (driver().ctxPushCurrent(context) != CUDA_SUCCESS)
      return;
    cleanUp();
    popContext();
  }

private:
  static void popContext();

  CUdevice device = 0;
  CUcontext context = nullptr;
  unsigned computeCapability = 0;
  std::string description;
};

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_GPU_H
