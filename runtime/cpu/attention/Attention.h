//===- Attention.h - The CPU's attention ------------------------*- C++ -*-===//

#ifndef FP8RT_CPU_ATTENTION_ATTENTION_H
#define FP8RT_CPU_ATTENTION_ATTENTION_H

#include "cpu/attention/Kernels.h"
#include "cpu/gemm/Gemm.h"

namespace fp8::rt {

class Team;

/// Serves one device's Attention steps. Plans share its workspace, whose size
/// depends on the depths alone.
class Attention {
public:
  Attention(Isa isa, unsigned threads);
  Attention(const attention::Kernels &kernels, unsigned threads);

  /// `step` has passed validation.
  std::unique_ptr<AttentionPlan> plan(const fb::Attention &step);

private:
  const attention::Kernels &kernels;
  std::shared_ptr<Team> team;
};

} // namespace fp8::rt

#endif // FP8RT_CPU_ATTENTION_ATTENTION_H
