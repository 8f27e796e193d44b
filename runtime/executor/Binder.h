//===- Binder.h - Turns steps into calls on a device ------------*- C++ -*-===//

#ifndef FP8RT_EXECUTOR_BINDER_H
#define FP8RT_EXECUTOR_BINDER_H

#include "comm/Communicator.h"
#include "executor/Memory.h"

namespace fp8::rt {

/// Issues one step. All that can be settled ahead has been, so it allocates
/// nothing. It looks up its slices' addresses each time, so buffers may move.
using Command = std::function<void()>;

struct BoundStep {
  Command command;
  /// Null if the command only orders the streams.
  const fb::Step *step = nullptr;
};

/// Binds the steps of one call of a function.
class Binder {
public:
  /// `communicators` has one for each mesh axis that a collective uses.
  Binder(Device &device,
         std::span<const std::unique_ptr<Communicator>> communicators,
         const Memory &memory, unsigned residualSlot)
      : device(device), communicators(communicators), memory(memory),
        residualSlot(residualSlot) {}

  /// All steps, each on its stream, with the events that order the two.
  std::vector<BoundStep> bind(const fb::Function &function) const;

  /// One step other than a Wait. A collective goes on `stream`.
  Command bind(const fb::Step &step, fb::Stream stream) const;

private:
  Command bind(const fb::Launch &launch) const;
  Command bind(const fb::Matmul &matmul) const;
  Command bind(const fb::Attention &attention) const;
  Command bind(const fb::AttentionGradient &step) const;
  Command bind(const fb::PackMatrix &pack) const;
  Command bind(const fb::Copy &copy) const;
  Command bind(const fb::Collective &collective, fb::Stream stream) const;

  /// `slices` are those of the fields of `Args`, in order.
  template <typename Args, typename Plan, typename... Slices>
  Command bindPlan(std::unique_ptr<Plan> plan, Slices... slices) const;

  Address address(const fb::Slice *slice) const {
    return slice ? memory.address(*slice, residualSlot) : Address();
  }

  Device &device;
  std::span<const std::unique_ptr<Communicator>> communicators;
  const Memory &memory;
  unsigned residualSlot;
};

} // namespace fp8::rt

#endif // FP8RT_EXECUTOR_BINDER_H
