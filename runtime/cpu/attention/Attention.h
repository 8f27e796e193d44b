//===- Attention.h - The CPU's attention ------------------------*- C++ -*-===//

#ifndef FP8RT_CPU_ATTENTION_ATTENTION_H
#define FP8RT_CPU_ATTENTION_ATTENTION_H

#include "cpu/attention/Kernels.h"
#include "cpu/gemm/Gemm.h"

namespace fp8::rt {

class Team;

namespace attention {
struct Sums;
} // namespace attention

/// Serves one device's Attention and AttentionGradient steps. Plans share its
/// workspace. That of a gradient grows with the number of keys, and of threads.
class Attention {
public:
  Attention(Isa isa, unsigned threads);
  Attention(const attention::Kernels &kernels, unsigned threads);

  /// `step` has passed validation.
  std::unique_ptr<AttentionPlan> plan(const fb::Attention &step);
  std::unique_ptr<AttentionPlan> planGradient(const fb::Attention &step);

private:
  const attention::Kernels &kernels;
  std::shared_ptr<Team> team;
  std::shared_ptr<attention::Sums> sums;
};

} // namespace fp8::rt

#endif // FP8RT_CPU_ATTENTION_ATTENTION_H
