//===- Context.h - What a rank's programs share on a GPU --------*- C++ -*-===//

#ifndef FP8RT_CUDA_CONTEXT_H
#define FP8RT_CUDA_CONTEXT_H

#include "cuda/Attentions.h"
#include "cuda/Cuda.h"
#include "cuda/Graphs.h"
#include "cuda/Matmuls.h"
#include "cuda/NcclGroups.h"

#include <map>
#include <set>

namespace fp8::rt::cuda {

/// The host never blocks in the driver behind a collective, which a dead peer
/// would make last for ever. It first polls until the streams are idle.
class Context final : public Accelerator,
                      public std::enable_shared_from_this<Context> {
public:
  explicit Context(const CudaOptions &options);
  ~Context() override { drainQuietly(); }

  unsigned ordinal() const override { return options.ordinal; }
  void copy(GpuRows to, GpuRows from, size_t width, size_t rows) override;
  void upload(void *to, const void *from, size_t bytes) override;
  void download(void *to, const void *from, size_t bytes) override;
  void borrowStream(void *stream) override;
  void returnStream() override { streams.giveBack(); }
  void drainQuietly() noexcept override;

  /// As Device::allocate.
  Buffer allocate(size_t bytes);

  /// As Device::synchronize.
  void synchronize(const std::function<void()> &poll);
  void drain();
  /// Puts the call just queued under the deadline, if it can depend on peers.
  void watchCall();

  // Made on first use, so that a program loads only the libraries it needs.
  Matmuls &matmuls();
  Attentions &attentions();
  NcclGroups &ncclGroups();

  const CudaOptions options;
  Gpu gpu;
  Streams streams;
  /// Those of each device, which NCCL needs destroyed before it can close.
  std::set<Graphs *> graphs;

private:
  const Gpu &reach(unsigned ordinal);

  std::optional<Matmuls> cublas;
  std::optional<Attentions> cudnn;
  std::optional<NcclGroups> groups;
  /// The other GPUs that have held a caller's tensors.
  std::map<unsigned, Gpu> peers;
};

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_CONTEXT_H
