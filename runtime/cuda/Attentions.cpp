//===- Attentions.cpp - Attention steps, served by cuDNN ------------------===//
//
// cuDNN's backward graph reads the result and its log sums. A gradient step
// that is not given them first computes both into the workspace.
//
//===----------------------------------------------------------------------===//

#include "cuda/Attentions.h"

#include "cuda/Context.h"
#include "support/Checked.h"

#include <algorithm>

namespace fp8::rt::cuda {

using enum AttentionForm::Slot;

class Attentions::Plan final : public AttentionPlan {
public:
  Plan(const Attentions &owner, const Fused &fused,
       std::shared_ptr<Buffer> workspace)
      : owner(owner), fused(fused), workspace(std::move(workspace)) {}

  void run(const AttentionArgs &args) override {
    std::array<const void *, NumSlots> addresses{
        args.query,         args.key,         args.value,
        args.mask,          args.result,      args.resultGradient,
        args.queryGradient, args.keyGradient, args.valueGradient,
        args.logSums};
    for (auto [slot, offset] : fused.scratch)
      addresses[slot] = workspace->get() + offset;
    Gpu::Scope scope(owner.context.gpu);
    cudnnHandle_t handle = owner.handle.get();
    check(cudnn().setStream(handle, owner.context.streams.compute()),
          "take a stream");
    for (const CudnnGraph &graph : fused.graphs)
      graph.run(handle, addresses, workspace->get() + fused.scratchBytes);
  }

private:
  const Attentions &owner;
  const Fused &fused;
  std::shared_ptr<Buffer> workspace;
};

Attentions::Attentions(Context &context) : context(context) {
  Gpu::Scope scope(context.gpu);
  cudnnHandle_t created = nullptr;
  check(cudnn().create(&created), "start on " + context.gpu.name());
  handle = context.gpu.own(created, cudnn().destroy);
}

Attentions::~Attentions() {
  context.gpu.withoutThrowing([&] { compiled.clear(); });
}

std::unique_ptr<AttentionPlan> Attentions::plan(const fb::Attention &step,
                                                bool isGradient) {
  Gpu::Scope scope(context.gpu);
  const Fused &fused = findFused(AttentionForm::of(step), isGradient);
  return std::make_unique<Plan>(*this, fused,
                                findWorkspace(fused.workspaceBytes));
}

const Attentions::Fused &Attentions::findFused(const AttentionForm &form,
                                               bool isGradient) {
  for (const Fused &known : compiled)
    if (known.form == form && known.isGradient == isGradient)
      return known;
  try {
    return compiled.emplace_back(compile(form, isGradient));
  } catch (const Error &error) {
    throw Error("{}; check that libnvrtc.so.13 is on LD_LIBRARY_PATH, or "
                "compile with --plain-attention, which needs no cuDNN",
                error.what());
  }
}

Attentions::Fused Attentions::compile(const AttentionForm &form,
                                      bool isGradient) const {
  Fused fused{form, isGradient};
  bool recomputes = isGradient && !form.hasLogSums;
  if (!isGradient || recomputes)
    fused.graphs.push_back(form.describeForward(recomputes || form.hasLogSums));
  if (isGradient) {
    fused.graphs.push_back(form.describeBackward());
    auto reserve = [&](AttentionForm::Slot slot, uint64_t rowBytes) {
      constexpr uint64_t alignment = 256;
      fused.scratch.emplace_back(slot, fused.scratchBytes);
      fused.scratchBytes +=
          roundUp(form.batch * form.heads * form.queries * rowBytes, alignment);
    };
    if (recomputes) {
      reserve(Result, form.valueDepth * sizeof(uint16_t));
      reserve(LogSums, sizeof(float));
    }
    reserve(RowSums, sizeof(float));
    reserve(QuerySums, form.depth * sizeof(float));
  }
  size_t most = 1;
  for (CudnnGraph &graph : fused.graphs) {
    graph.compile(handle.get(), "attention on " + context.gpu.name());
    most = std::max(most, graph.workspaceBytes());
  }
  fused.workspaceBytes = fused.scratchBytes + most;
  return fused;
}

/// Earlier plans keep theirs, whose address CUDA graphs may have recorded.
std::shared_ptr<Buffer> Attentions::findWorkspace(uint64_t bytes) {
  std::shared_ptr<Buffer> workspace = latest.lock();
  if (!workspace || latestBytes < bytes) {
    latest = workspace = std::make_shared<Buffer>(context.allocate(bytes));
    latestBytes = bytes;
  }
  return workspace;
}

} // namespace fp8::rt::cuda
