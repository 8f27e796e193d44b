//===- Session.h - The ranks that one process runs --------------*- C++ -*-===//

#ifndef FP8RT_SESSION_SESSION_H
#define FP8RT_SESSION_SESSION_H

#include "executor/Executor.h"
#include "session/Crew.h"
#include "session/World.h"

#include <optional>

namespace fp8::rt {

struct SessionOptions {
  /// For all of the process's ranks together; 0 is one for each usable CPU.
  unsigned threads = 0;
  Timeout timeout = std::chrono::minutes(5);
  /// Without it, all ranks run in this process.
  std::optional<Rendezvous> rendezvous;
  /// The caller's CUstream. Calls are then queued on it, and not waited for.
  void *cudaStream = nullptr;
};

/// Gives each of this process's ranks a device, communicators and an executor,
/// and presents them as one, on whole tensors.
///
/// A call with bad arguments changes nothing. Any other failure ends the
/// session: peers are told, and later calls throw.
class Session {
public:
  Session(std::shared_ptr<const Program> program, SessionOptions options);
  ~Session();

  void load(const TensorSet &weights);
  void setInputs(unsigned entry, const TensorSet &inputs);
  void run(unsigned entry);

  /// Assembles an output or state in the process of rank 0. All processes call
  /// it, and the others' `whole` is not used.
  void read(unsigned tensor, std::span<std::byte> whole);

  /// The largest `value` of any process.
  int64_t maximum(int64_t value);

  /// Ends the session, and tells the peers why.
  void abort(std::string_view reason) noexcept;

  /// `rank` is one of this process's.
  const Executor &executorOf(unsigned rank) const;

private:
  /// Members are destroyed from the last up, each before what it uses.
  struct Rank {
    unsigned number;
    std::unique_ptr<Device> device;
    std::vector<std::unique_ptr<Communicator>> communicators;
    std::unique_ptr<Executor> executor;

    void abort(std::string_view reason);
  };

  void createDevices(unsigned threads);
  void connect(unsigned axis, Timeout timeout);

  template <typename Job>
  void onEachRank(Job job);
  template <typename Work>
  void endOnFailure(Work work);
  void noteFailure(std::string_view reason);
  void checkRunning() const;
  void checkLoaded() const;

  std::shared_ptr<const Program> program;
  void *cudaStream;
  std::optional<World> world;
  /// Where the GPUs of one process meet.
  std::unique_ptr<Store> localStore;
  std::vector<std::unique_ptr<Rank>> ranks;
  Crew crew;

  bool loaded = false;
  /// For each tensor, whether it has been given or computed.
  std::vector<bool> defined;
  /// The first failure, which is the cause of any others.
  std::string failure;
  std::once_flag firstFailure;
  std::atomic<bool> failed = false;
};

} // namespace fp8::rt

#endif // FP8RT_SESSION_SESSION_H
