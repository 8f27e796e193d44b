//===- Executor.h - Runs one rank of a program ------------------*- C++ -*-===//

#ifndef FP8RT_EXECUTOR_EXECUTOR_H
#define FP8RT_EXECUTOR_EXECUTOR_H

#include "comm/Metered.h"
#include "executor/FiniteCheck.h"
#include "program/Access.h"

#include <map>
#include <set>

namespace fp8::rt {

/// A caller's input or output.
struct Operand {
  Whole tensor;
  /// Whether it is only the rank's part.
  bool isPart = false;
};

/// Runs one rank's schedule on any device and communicators. The program, the
/// device, the communicators and the pools outlive it.
class Executor {
public:
  /// `communicators` is indexed by mesh axis, and may hold null for an axis
  /// that no collective uses. `checkPeers` throws if waiting for the device has
  /// become futile.
  Executor(const Program &program, unsigned rank, Device &device,
           std::span<const std::unique_ptr<Communicator>> communicators,
           Pools pools, std::function<void()> checkPeers,
           bool checksFinite = false);
  Executor(const Executor &) = delete;
  Executor &operator=(const Executor &) = delete;
  ~Executor();

  const Memory &buffers() const { return memory; }
  Memory &buffers() { return memory; }
  /// Whether load() would look for this weight or state.
  bool lacks(unsigned tensor, bool prepares) const;

  /// Brings in the weights and state that are not filled, runs `prepare` if
  /// told to, and binds the entries. It comes before anything below, and again
  /// after expireWeights().
  void load(const TensorSet &weights, bool prepares);
  void expireWeights();
  void setState(std::span<const unsigned> tensors, const TensorSet &values);
  /// How many bytes of given weights and state it has used.
  size_t bytesLoaded() const { return loadedBytes; }

  void write(unsigned tensor, const Whole &whole) {
    memory.fill(tensor, whole);
  }
  /// Copies out our part, unless another rank does that for an equal copy or it
  /// is there already. Returns the bytes copied.
  size_t read(unsigned tensor, const Operand &into);

  /// Makes the next call use these tensors in place, or copies the inputs in.
  /// Returns the bytes copied.
  size_t attach(const fb::Entry &entry, std::span<const Operand> inputs,
                std::span<const Operand> outputs);
  /// Follows run(), and copies out what is not in place. Returns those bytes.
  size_t detach(const fb::Entry &entry, std::span<const Operand> outputs);
  /// A hash of where the entry's inputs and outputs now are.
  uint64_t hashAddresses(unsigned entry, uint64_t seed) const;

  /// Queues what an entry needs first if the state is not as it left it.
  void refresh(unsigned entry);
  /// Queues a call. Its results are ready once synchronize() returns. Calls
  /// with equal keys have equal entries and addresses.
  void run(unsigned entry, uint64_t key);
  void synchronize() { device.synchronize(poll); }

  const Traffic &trafficOfLoad() const { return loadTraffic; }
  /// That of one call; zero until there has been one.
  const Traffic &trafficOf(unsigned entry) const;

private:
  using BoundCalls = std::vector<const std::vector<BoundStep> *>;

  struct BoundEntry {
    BoundCalls refresh, calls;
    Traffic traffic;
  };

  const fb::Function &functionOf(const fb::Call &call) const {
    return *schedule.functions()->Get(call.function());
  }
  const Part &partIn(unsigned tensor, const Operand &operand) const {
    return operand.isPart ? partsAlone[tensor] : memory.partOf(tensor);
  }
  size_t arenaBytes(const fb::Sequence &sequence) const;
  std::set<unsigned> tensorsOfEntries() const;
  void bringIn(unsigned tensor, const TensorSet &weights, bool stays);
  void prepare(const TensorSet &weights);
  void runAlone(const fb::Step &step, const fb::Call &call);
  void runChecked(unsigned entry);
  BoundCalls bind(const Calls *calls);
  void bindEntries();
  void enqueue(const BoundCalls &calls);
  /// Runs the steps, waits for them, and gives their times to the trace.
  void runTraced(std::span<const std::vector<BoundStep> *const> calls,
                 std::string_view function, bool isWholeCall);
  /// A command that does so for one step, on the compute stream.
  Command traced(BoundStep alone, const fb::Call &call);

  const Program &program;
  unsigned rank;
  const fb::Schedule &schedule;
  Device &device;
  /// What the communicators have counted since it was last cleared.
  Traffic meter;
  Traffic loadTraffic;
  size_t loadedBytes = 0;
  std::vector<std::unique_ptr<Communicator>> communicators;
  std::function<void()> poll;
  Memory memory;
  std::vector<Part> partsAlone;
  std::optional<FiniteCheck> finiteCheck;
  /// By function and residual slot.
  std::map<std::pair<unsigned, unsigned>, std::vector<BoundStep>> functions;
  std::vector<BoundEntry> entries;
};

} // namespace fp8::rt

#endif // FP8RT_EXECUTOR_EXECUTOR_H
