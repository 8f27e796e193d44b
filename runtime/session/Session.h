//===- Session.h - A program on the ranks of one process --------*- C++ -*-===//

#ifndef FP8RT_SESSION_SESSION_H
#define FP8RT_SESSION_SESSION_H

#include "checkpoint/Request.h"
#include "executor/Executor.h"
#include "fp8rt/fp8rt.h"
#include "session/Family.h"

namespace fp8::rt {

/// Gives each of a family's ranks a device and an executor for one program, and
/// presents them as one, on whole tensors. fp8rt.h documents the methods.
///
/// A call with bad arguments changes nothing. Any other failure ends the
/// family.
class Session {
public:
  Session(const std::shared_ptr<const Program> &program,
          SessionOptions options);
  Session(std::shared_ptr<const Program> program, const Session &sibling,
          bool sharesState);
  Session(const Session &) = delete;
  ~Session();

  Family &family() const { return *shared; }

  void load(const TensorSet &weights);
  void reload(const TensorSet &weights);
  /// What `values` lack becomes zeros if `resets`, and otherwise stays.
  void setState(const TensorSet &values, bool resets);
  fp8rt_memory_use memoryUse() const;

  /// Gives the caller's shards, for this process's first rank.
  using Extras = std::function<std::vector<checkpoint::Shard>()>;
  /// Both return an outcome for each member. `weights` may be null.
  std::vector<checkpoint::Outcome> save(const checkpoint::Request &request,
                                        const Extras &extras,
                                        const TensorSet *weights);
  std::vector<checkpoint::Outcome> restore(const checkpoint::Request &request,
                                           const Extras &extras);

  void setInputs(unsigned entry, const TensorSet &inputs);
  void run(unsigned entry);
  /// Assembles an output or state in every process, or only in that of rank 0.
  /// All processes call it.
  void read(unsigned tensor, std::span<std::byte> whole, bool everywhere);

  /// Returns the bytes copied.
  size_t call(unsigned entry, std::span<const fp8rt_buffer> inputs,
              std::span<const fp8rt_buffer> outputs, void *stream);
  void readLocal(unsigned tensor, const fp8rt_buffer &into);
  std::span<const int64_t> localShape(unsigned tensor) const;

  /// `rank` is one of this process's.
  const Executor &executorOf(unsigned rank) const;

private:
  /// The state that some sessions share.
  struct State {
    /// For each member.
    std::vector<Pool> pools;
    /// describeForm() of each name.
    std::map<std::string, std::string> forms;
    /// Counts the calls, loads and all else that may have changed it.
    uint64_t changes = 0;
  };

  Session(std::shared_ptr<const Program> opened, std::shared_ptr<Family> family,
          std::shared_ptr<State> sharedState);

  void checkStateForms() const;
  void checkLoaded() const;
  void checkReadable(unsigned tensor) const;
  void checkReachable(const fb::Tensor &tensor, Location gpu) const;
  void collectParts(unsigned tensor, std::byte *whole, bool everywhere);
  const GivenTensor *match(unsigned tensor, const TensorSet &tensors) const;
  Operand match(unsigned tensor, const fp8rt_buffer &buffer) const;
  void matchAll(const fb::Entry &entry, std::span<const fp8rt_buffer> inputs,
                std::span<const fp8rt_buffer> outputs);
  bool agreeToPrepare();
  void fill(const TensorSet &weights, bool prepares);
  /// Counts a call as a change. Returns whether the entry needs its refresh.
  bool beginCall(unsigned entry);
  size_t callOn(unsigned member, unsigned entry, bool refreshes);

  /// Visits the state of every session that shares ours.
  void
  forEachState(const std::function<void(Session &, unsigned tensor)> &visit);
  std::vector<checkpoint::Shard> shardsToSave(unsigned member,
                                              const TensorSet *weights);
  /// Runs `job` for each member, with links to all ranks. A Refusal leaves the
  /// family running.
  std::vector<checkpoint::Outcome> withHostLinks(
      const std::function<checkpoint::Outcome(unsigned member, Communicator &)>
          &job);

  // Members are destroyed from the last up, each before what it uses.
  std::shared_ptr<const Program> program;
  std::shared_ptr<Family> shared;
  std::shared_ptr<State> state;
  std::vector<std::unique_ptr<Device>> devices;
  std::vector<std::unique_ptr<Executor>> executors;

  bool loaded = false;
  /// The entry that was called last, and the state's count of changes after it.
  std::optional<std::pair<unsigned, uint64_t>> lastCall;
  /// For each tensor, whether our own buffer has been given or computed.
  std::vector<bool> defined;
  /// The inputs and then the outputs of the call in progress.
  std::vector<Operand> operands;
};

} // namespace fp8::rt

#endif // FP8RT_SESSION_SESSION_H
