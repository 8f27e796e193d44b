//===- Attentions.h - Attention steps, served by cuDNN ----------*- C++ -*-===//

#ifndef FP8RT_CUDA_ATTENTIONS_H
#define FP8RT_CUDA_ATTENTIONS_H

#include "cuda/AttentionGraphs.h"
#include "cuda/Gpu.h"

#include <list>

namespace fp8::rt::cuda {

class Context;

/// What a rank's attentions share: kernels, which cuDNN compiles once for all
/// layers of one shape, and a workspace, as they all run on the compute stream.
class Attentions {
public:
  explicit Attentions(Context &context);
  Attentions(const Attentions &) = delete;
  ~Attentions();

  /// The plan must not outlive this object.
  std::unique_ptr<AttentionPlan> plan(const fb::Attention &step,
                                      bool isGradient);

private:
  class Plan;

  /// The graphs of one form, and the layout of their workspace.
  struct Fused {
    AttentionForm form;
    bool isGradient;
    std::vector<CudnnGraph> graphs;
    /// Our tensors, by offset. What cuDNN asks for follows them.
    std::vector<std::pair<AttentionForm::Slot, uint64_t>> scratch;
    uint64_t scratchBytes = 0, workspaceBytes = 0;
  };

  const Fused &findFused(const AttentionForm &form, bool isGradient);
  Fused compile(const AttentionForm &form, bool isGradient) const;
  std::shared_ptr<Buffer> findWorkspace(uint64_t bytes);

  Context &context;
  Owned<cudnnHandle_t> handle;
  std::list<Fused> compiled;
  std::weak_ptr<Buffer> latest;
  uint64_t latestBytes = 0;
};

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_ATTENTIONS_H
