//===- Executor.h - Runs one rank of a program ------------------*- C++ -*-===//

#ifndef FP8RT_EXECUTOR_EXECUTOR_H
#define FP8RT_EXECUTOR_EXECUTOR_H

#include "comm/Metered.h"
#include "executor/Binder.h"

#include <map>
#include <set>

namespace fp8::rt {

/// Runs one rank's schedule on any device and communicators. The program, the
/// device and the communicators outlive it.
class Executor {
public:
  /// `communicators` is indexed by mesh axis, and may hold null for an axis
  /// that no collective uses. `checkPeers` throws if waiting for the device has
  /// become futile.
  Executor(const Program &program, unsigned rank, Device &device,
           std::span<const std::unique_ptr<Communicator>> communicators,
           std::function<void()> checkPeers);
  Executor(const Executor &) = delete;
  Executor &operator=(const Executor &) = delete;

  /// Brings in weights and state, runs `prepare` and binds the entries. It is
  /// called once, before anything below.
  void load(const TensorSet &weights);

  void write(unsigned tensor, const HostTensor &whole) {
    memory.upload(tensor, whole);
  }
  /// This rank's part of the tensor.
  std::vector<std::byte> read(unsigned tensor) const {
    return memory.download(tensor);
  }

  /// Queues a call. Its results are ready once synchronize() returns.
  void run(unsigned entry);
  void synchronize() { device.synchronize(poll); }

  const Traffic &trafficOfLoad() const { return loadTraffic; }
  /// That of one call; zero until there has been one.
  const Traffic &trafficOf(unsigned entry) const;

private:
  struct BoundEntry {
    std::vector<const std::vector<Command> *> calls;
    Traffic traffic;
  };

  const fb::Function &functionOf(const fb::Call &call) const {
    return *schedule.functions()->Get(call.function());
  }
  size_t arenaBytes(const fb::Sequence &sequence) const;
  std::set<unsigned> tensorsOfEntries() const;
  void bringIn(unsigned tensor, const TensorSet &weights);
  void prepare(const TensorSet &weights);
  void bindEntries();

  const Program &program;
  const fb::Schedule &schedule;
  Device &device;
  /// What the communicators have counted since it was last cleared.
  Traffic meter;
  Traffic loadTraffic;
  std::vector<std::unique_ptr<Communicator>> communicators;
  std::function<void()> poll;
  Memory memory;
  /// By function and residual slot.
  std::map<std::pair<unsigned, unsigned>, std::vector<Command>> functions;
  std::vector<BoundEntry> entries;
};

} // namespace fp8::rt

#endif // FP8RT_EXECUTOR_EXECUTOR_H
